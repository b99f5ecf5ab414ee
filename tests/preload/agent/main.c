/* Usage: agent CONTROL_SOCKET. A command is one message; the reply is its result or minus errno. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent.h"

#define MAX_WORDS 8
#define CONTROL_FD 100 /* above those that the commands use */

char *control_path;

static long run(char *const *words)
{
    static const struct command *const lists[] = {socket_commands, transfer_commands,
                                                  process_commands, NULL};
    for (const struct command *const *list = lists; *list && words[0]; list++)
        for (const struct command *command = *list; command->name; command++)
            if (strcmp(command->name, words[0]) == 0)
                return command->run(words + 1);
    errno = ENOSYS;
    return -1;
}

static void connect_to_test(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", control_path);
    const int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) != 0 ||
        dup3(fd, CONTROL_FD, O_CLOEXEC) < 0) {
        perror(control_path);
        _exit(1);
    }
    close(fd);
}

void serve(void)
{
    connect_to_test();
    for (;;) {
        char line[512] = "";
        if (read(CONTROL_FD, line, sizeof line - 1) <= 0)
            _exit(0);
        char *words[MAX_WORDS + 1] = {NULL};
        char *rest = line;
        for (size_t i = 0; i < MAX_WORDS; i++)
            words[i] = strsep(&rest, " ");
        const long result = run(words);
        const int length = snprintf(line, sizeof line, "%ld", result < 0 ? -(long)errno : result);
        if (write(CONTROL_FD, line, (size_t)length) != length)
            _exit(1);
    }
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    control_path = argv[1];
    signal(SIGPIPE, SIG_IGN);
    serve();
}
