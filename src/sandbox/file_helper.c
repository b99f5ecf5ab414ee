/* Does for a confined gateway what takes a path. */
#include "sandbox/file_helper.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "gateway/gateway.h"
#include "process/descriptors.h"
#include "sandbox/confine.h"

#define COPY_SIZE_MAX MIB

enum order {
    ORDER_COPY,
    ORDER_LINGER, /* the last one; the lingering sockets follow the answer */
};

void file_helper_remove_later(struct valet *valet, const char *path)
{
    struct socket_file *file = &valet->files[valet->file_count];
    snprintf(file->path, sizeof file->path, "%s", path);
    if (lstat(path, &file->status) == 0)
        valet->file_count++;
}

static void remove_if_ours(const struct socket_file *file)
{
    struct stat now;
    if (lstat(file->path, &now) == 0 && S_ISSOCK(now.st_mode) &&
        now.st_dev == file->status.st_dev && now.st_ino == file->status.st_ino)
        unlink(file->path);
}

/* A file that cannot be read leaves the copy empty, which means the same to a resolver. */
static void refresh(int copy)
{
    const int original = open("/etc/resolv.conf", O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (ftruncate(copy, 0) == 0 && lseek(copy, 0, SEEK_SET) == 0 && original >= 0)
        sendfile(copy, original, NULL, COPY_SIZE_MAX);
    if (original >= 0)
        close(original);
}

/* Nothing of the caller's stays in use, and no socket can take the place of stderr. */
static bool detach(int *bell)
{
    const int moved = fcntl(*bell, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (moved < 0)
        return false;
    descriptors_keep_only(moved, moved);
    *bell = moved;
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        open("/", O_PATH | O_CLOEXEC);
    prctl(PR_SET_NAME, "sheaf-linger");
    return setsid() >= 0 && chdir("/") == 0;
}

/* Signals stay blocked: a SIGTERM to everything that the user runs must not lose data either. */
static void linger(int bell)
{
    struct sheaf_loop *loop;
    struct sheaf_error error;
    if (!detach(&bell) || sheaf_loop_new(&loop) < 0 ||
        confine(&(struct confinement){.opens_no_sockets = true}, &error) < 0)
        return;
    send(bell, &(char){ORDER_LINGER}, 1, MSG_NOSIGNAL);
    gateway_serve_lingering(loop, bell);
}

static _Noreturn void attend(const struct valet *valet, int bell)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    prctl(PR_SET_DUMPABLE, 0UL);
    prctl(PR_SET_NAME, "sheaf-valet");
    descriptors_keep_only(bell, valet->copy);
    char order = ORDER_COPY;
    while (read(bell, &order, sizeof order) > 0 && order == ORDER_COPY) {
        refresh(valet->copy);
        send(bell, &order, sizeof order, MSG_NOSIGNAL);
    }
    for (size_t i = 0; i < valet->file_count; i++)
        remove_if_ours(&valet->files[i]);
    if (order == ORDER_LINGER)
        linger(bell);
    _exit(STATUS_DONE);
}

int file_helper_start(struct valet *valet, struct sheaf_error *error)
{
    int ends[2];
    valet->copy = memfd_create("resolv.conf", MFD_CLOEXEC);
    const bool is_ready =
        valet->copy >= 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0;
    const pid_t pid = is_ready ? fork() : -1;
    if (pid < 0)
        return error_set(error, -errno,
                         "cannot start the gateway: %s; check the limits in 'ulimit -a'",
                         strerror(errno));
    if (pid == 0)
        attend(valet, ends[1]);
    close(ends[1]);
    valet->pid = pid;
    valet->bell = ends[0];
    return 0;
}

static bool ask(const struct valet *valet, char order)
{
    return send(valet->bell, &order, sizeof order, MSG_NOSIGNAL) > 0 &&
           read(valet->bell, &order, sizeof order) > 0;
}

bool file_helper_copy_resolv_conf(const struct valet *valet)
{
    return ask(valet, ORDER_COPY);
}

int file_helper_start_lingering(struct valet *valet)
{
    valet->lingers = valet->pid && ask(valet, ORDER_LINGER);
    return valet->lingers ? valet->bell : -1;
}

void file_helper_dismiss(struct valet *valet)
{
    if (!valet->pid)
        return;
    close(valet->bell);
    close(valet->copy);
    if (!valet->lingers)
        waitpid(valet->pid, NULL, 0);
    valet->pid = 0;
}
