#include "sandbox/file_helper.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "gateway/gateway.h"
#include "process/process.h"
#include "sandbox/confine.h"

#define COPY_SIZE_MAX MIB

/* A request is one byte, which the helper sends back when it is done. */
enum request {
    REQUEST_COPY,
    REQUEST_LINGER, /* the last one; the lingering sockets follow the answer */
};

/* ---- In the helper ---- */

/* A file that cannot be read leaves the copy empty, which means the same to a resolver. */
static void copy_resolv_conf(int copy)
{
    int original = open("/etc/resolv.conf", O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (ftruncate(copy, 0) == 0 && lseek(copy, 0, SEEK_SET) == 0 && original >= 0)
        sendfile(copy, original, NULL, COPY_SIZE_MAX);
    descriptor_close(&original);
}

/* Signals stay blocked, since a SIGTERM to all of the user's processes must not lose data. */
static void linger(int old_channel)
{
    const int channel = fcntl(old_channel, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (channel < 0)
        return;
    descriptors_keep_only(channel, channel);
    /* No socket may take the place of stderr. */
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        open("/", O_PATH | O_CLOEXEC);
    prctl(PR_SET_NAME, "sheaf-linger");
    struct sheaf_loop *loop;
    struct sheaf_error error;
    if (setsid() < 0 || chdir("/") < 0 || sheaf_loop_new(&loop) < 0 ||
        confine(&(struct confinement){.opens_no_sockets = true}, &error) < 0)
        return;
    send(channel, &(char){REQUEST_LINGER}, 1, MSG_NOSIGNAL);
    gateway_serve_lingering(loop, channel);
}

static _Noreturn void serve(const struct file_helper *helper, int channel)
{
    process_block_signals();
    prctl(PR_SET_NAME, FILE_HELPER_NAME);
    prctl(PR_SET_DUMPABLE, 0UL);
    descriptors_keep_only(channel, helper->resolv_conf);
    char request = REQUEST_COPY;
    while (read(channel, &request, sizeof request) > 0 && request == REQUEST_COPY) {
        copy_resolv_conf(helper->resolv_conf);
        send(channel, &request, sizeof request, MSG_NOSIGNAL);
    }
    for (size_t i = 0; i < helper->socket_count; i++) {
        const struct socket_file *file = &helper->sockets[i];
        struct stat now; /* another process may have replaced the socket */
        if (lstat(file->path, &now) == 0 && S_ISSOCK(now.st_mode) &&
            now.st_dev == file->status.st_dev && now.st_ino == file->status.st_ino)
            unlink(file->path);
    }
    if (request == REQUEST_LINGER)
        linger(channel);
    _exit(EXIT_SUCCESS);
}

/* ---- In the gateway ---- */

void file_helper_unlink_at_exit(struct file_helper *helper, const char *path)
{
    struct socket_file *file = &helper->sockets[helper->socket_count];
    snprintf(file->path, sizeof file->path, "%s", path);
    if (lstat(path, &file->status) == 0)
        helper->socket_count++;
}

/* The channel is a stream, as gateway_serve_lingering() needs. */
int file_helper_start(struct file_helper *helper, struct sheaf_error *error)
{
    int ends[2];
    helper->resolv_conf = memfd_create("resolv.conf", MFD_CLOEXEC);
    const bool is_ready =
        helper->resolv_conf >= 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0;
    const pid_t pid = is_ready ? fork() : -1;
    if (pid < 0)
        return error_out_of_resources(error, -errno, "start the gateway");
    if (pid == 0)
        serve(helper, ends[1]);
    close(ends[1]);
    helper->child = (struct child){.pid = pid, .channel = ends[0]};
    return 0;
}

static bool ask(const struct file_helper *helper, char request)
{
    return helper->child.pid && send(helper->child.channel, &request, 1, MSG_NOSIGNAL) > 0 &&
           read(helper->child.channel, &request, 1) > 0;
}

int file_helper_copy_resolv_conf(const struct file_helper *helper)
{
    return ask(helper, REQUEST_COPY) ? helper->resolv_conf : -1;
}

int file_helper_start_lingering(struct file_helper *helper)
{
    helper->lingers = ask(helper, REQUEST_LINGER);
    return helper->lingers ? helper->child.channel : -1;
}

void file_helper_stop(struct file_helper *helper)
{
    if (!helper->child.pid)
        return;
    descriptor_close(&helper->child.channel);
    close(helper->resolv_conf);
    if (!helper->lingers)
        waitpid(helper->child.pid, NULL, 0);
}
