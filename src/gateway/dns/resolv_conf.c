#include "gateway/dns/resolv_conf.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sheaf/host.h>

#define BLANKS " \t\r"
#define TIMEOUT_DEFAULT 5
#define TIMEOUT_MAX 30
#define ATTEMPTS_DEFAULT 2
#define ATTEMPTS_MAX 5

/* To a socket, the unspecified address means the loopback. Answers come from there. */
static void add_server(char *word, struct resolv_conf *servers)
{
    if (!word || servers->count == SERVERS_MAX)
        return;
    struct nameserver *server = &servers->list[servers->count];
    const char *address = strsep(&word, "%");
    if (strcmp(address, "0.0.0.0") == 0)
        address = "127.0.0.1";
    else if (strcmp(address, "::") == 0)
        address = "::1";
    if (sheaf_address_parse(address, &server->address) < 0)
        return;
    (void)snprintf(server->zone, sizeof server->zone, "%s", word ? word : "");
    servers->count++;
}

static unsigned read_number(const char *text, long most)
{
    const long number = strtol(text, NULL, 10);
    return (unsigned)MAX(MIN(number, most), 1);
}

static void read_option(char *value, struct resolv_conf *servers)
{
    const char *name = strsep(&value, ":");
    if (value && strcmp(name, "timeout") == 0)
        servers->timeout = read_number(value, TIMEOUT_MAX);
    else if (value && strcmp(name, "attempts") == 0)
        servers->attempts = read_number(value, ATTEMPTS_MAX);
    else if (strcmp(name, "rotate") == 0)
        servers->rotate = true;
    else if (strcmp(name, "use-vc") == 0)
        servers->over_tcp = true;
}

static void read_line(char *line, struct resolv_conf *servers)
{
    char *rest;
    line[strcspn(line, "#;")] = '\0';
    const char *keyword = strtok_r(line, BLANKS, &rest);
    if (keyword && strcmp(keyword, "nameserver") == 0) {
        add_server(strtok_r(NULL, BLANKS, &rest), servers);
    } else if (keyword && strcmp(keyword, "options") == 0) {
        for (char *word; (word = strtok_r(NULL, BLANKS, &rest));)
            read_option(word, servers);
    }
}

void resolv_conf_parse(char *text, struct resolv_conf *servers)
{
    *servers = (struct resolv_conf){.timeout = TIMEOUT_DEFAULT, .attempts = ATTEMPTS_DEFAULT};
    while (text)
        read_line(strsep(&text, "\n"), servers);
    if (servers->count == 0)
        add_server((char[]){"127.0.0.1"}, servers);
}

int resolv_conf_read(int fd, struct resolv_conf *servers)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return -errno;
    char *text = calloc((size_t)status.st_size + 1, 1);
    if (!text)
        return -ENOMEM;
    const int result = pread(fd, text, (size_t)status.st_size, 0) < 0 ? -errno : 0;
    if (!result)
        resolv_conf_parse(text, servers);
    free(text);
    return result;
}

int resolv_conf_read_host(struct resolv_conf *servers)
{
    const int fd = open(RESOLV_CONF_PATH, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
        return -errno;
    if (fd < 0) {
        resolv_conf_parse((char[]){""}, servers);
        return 0;
    }
    const int result = resolv_conf_read(fd, servers);
    close(fd);
    return result;
}

bool resolv_conf_equal(const struct resolv_conf *a, const struct resolv_conf *b)
{
    return a->count == b->count && memcmp(a->list, b->list, a->count * sizeof a->list[0]) == 0 &&
           a->timeout == b->timeout && a->attempts == b->attempts && a->rotate == b->rotate &&
           a->over_tcp == b->over_tcp;
}
