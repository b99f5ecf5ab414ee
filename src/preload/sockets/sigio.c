#include "preload/sockets/sigio.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* It is an entry in the socket's wait queue, so that other sockets pay nothing for it. */
struct sigio {
    struct wait_entry entry;
    struct socket *socket;
    struct f_owner_ex owner;
    int fd;     /* that O_ASYNC was set on; else -1 */
    int number; /* of the signal, or 0 for SIGIO without details */
};

static atomic_bool any_chosen_signal;

static struct sigio *sigio_of(struct wait_entry *entry)
{
    return CONTAINER_OF(entry, struct sigio, entry);
}

static void describe(siginfo_t *info, unsigned events)
{
    if (events & POLLERR) {
        info->si_code = POLL_ERR;
        info->si_band = POLLERR;
    } else if (events & POLLHUP) {
        info->si_code = POLL_HUP;
        info->si_band = POLLHUP | POLLERR;
    } else if ((events & (POLLIN | POLLPRI)) == POLLPRI) {
        info->si_code = POLL_PRI;
        info->si_band = POLLPRI | POLLRDBAND;
    } else if (events & POLLIN) {
        info->si_code = POLL_IN;
        info->si_band = POLLIN | POLLRDNORM;
    } else {
        info->si_code = POLL_OUT;
        info->si_band = POLLOUT | POLLWRNORM | POLLWRBAND;
    }
}

/*
 * A thread may use the kernel's codes only if it names itself, which stands for its whole process.
 * Anybody else gets the code SI_SIGIO.
 */
static long queue_signal(const struct sigio *sigio, unsigned events)
{
    const long self = REAL(syscall)(SYS_gettid);
    const bool is_thread = sigio->owner.type == F_OWNER_TID;
    const long target = !is_thread && sigio->owner.pid == getpid() ? self : sigio->owner.pid;
    siginfo_t info = {.si_signo = sigio->number};
    describe(&info, events);
    info.si_fd = sigio->fd;
    if (target != self)
        info.si_code = SI_SIGIO;
    return is_thread ? REAL(syscall)(SYS_rt_tgsigqueueinfo, getpid(), target, sigio->number, &info)
                     : REAL(syscall)(SYS_rt_sigqueueinfo, target, sigio->number, &info);
}

static void kill_owner(struct f_owner_ex owner, int number)
{
    REAL(syscall)
    (owner.type == F_OWNER_TID ? SYS_tkill : SYS_kill,
     owner.type == F_OWNER_PGRP ? -owner.pid : owner.pid, number);
}

void sigio_send_urgent(const struct socket *socket)
{
    struct f_owner_ex owner = {0};
    const int fd = descriptor_find(&socket->file, 0);
    if (fd >= 0 && REAL(fcntl)(file_placeholder(&socket->file, fd), F_GETOWN_EX, &owner) == 0 &&
        owner.pid)
        kill_owner(owner, SIGURG);
}

static void signal_owner(struct wait_entry *entry, unsigned events)
{
    const struct sigio *sigio = sigio_of(entry);
    const struct f_owner_ex owner = sigio->owner;
    if (sigio->fd < 0 || !owner.pid || !events)
        return;
    /* Polling the kernel's side as well would cost a system call, and its wake-ups are exact. */
    struct file *file = &sigio->socket->file;
    events &= file->operations->poll(file, events) | (file->kernel_may_be_ready ? POLLIN : 0U);
    if (!events)
        return;
    /* As on Linux, plain SIGIO says that the queue of real-time signals is full. */
    if (owner.type == F_OWNER_PGRP)
        kill_owner(owner, sigio->number ? sigio->number : SIGIO);
    else if (!sigio->number || queue_signal(sigio, events) < 0)
        kill_owner(owner, SIGIO);
}

static void sigio_free(struct wait_entry *entry)
{
    list_remove(&entry->node);
    free(sigio_of(entry));
}

static void return_to_kernel(struct wait_entry *entry)
{
    const struct sigio *sigio = sigio_of(entry);
    const struct file *file = &sigio->socket->file;
    const int fd = descriptor_file(sigio->fd) == file ? sigio->fd : descriptor_find(file, 0);
    REAL(fcntl)(fd, F_SETOWN_EX, &sigio->owner);
    if (sigio->number)
        REAL(fcntl)(fd, F_SETSIG, sigio->number);
    if (sigio->fd >= 0)
        REAL(fcntl)(fd, F_SETFL, REAL(fcntl)(fd, F_GETFL) | O_ASYNC);
    sigio_free(entry);
}

static struct sigio *find(struct socket *socket)
{
    LIST_EACH (node, &socket->file.wait_queue) {
        if (wait_entry_at(node)->wake == signal_owner)
            return sigio_of(wait_entry_at(node));
    }
    return NULL;
}

/* Returns NULL without memory. */
static struct sigio *find_or_add(struct socket *socket, int fd)
{
    struct sigio *sigio = find(socket);
    if (sigio || !(sigio = malloc(sizeof *sigio)))
        return sigio;
    *sigio = (struct sigio){
        .entry = {.wake = signal_owner, .release = sigio_free, .follow = return_to_kernel},
        .socket = socket,
        .fd = -1};
    list_append(&socket->file.wait_queue, &sigio->entry.node);
    sigio_update_owner(socket, fd);
    return sigio;
}

void sigio_update_owner(struct socket *socket, int fd)
{
    struct sigio *sigio = find(socket);
    if (sigio)
        REAL(fcntl)(fd, F_GETOWN_EX, &sigio->owner);
}

int sigio_enable(struct socket *socket, int fd, bool enabled)
{
    if (enabled == sigio_is_enabled(socket))
        return 0;
    struct sigio *sigio = find_or_add(socket, fd);
    if (!sigio)
        return -ENOMEM;
    sigio->fd = enabled ? fd : -1;
    return 0;
}

bool sigio_is_enabled(struct socket *socket)
{
    const struct sigio *sigio = find(socket);
    return sigio && sigio->fd >= 0;
}

int sigio_set_signal(struct socket *socket, int fd, int number)
{
    if (number < 0 || number > SIGRTMAX)
        return -EINVAL;
    struct sigio *sigio = find_or_add(socket, fd);
    if (!sigio)
        return -ENOMEM;
    sigio->number = number;
    return 0;
}

int sigio_signal(struct socket *socket)
{
    const struct sigio *sigio = find(socket);
    return sigio ? sigio->number : 0;
}

void sigio_note_chosen_signal(void)
{
    any_chosen_signal = true;
}

int sigio_adopt(struct socket *socket, int fd, int flags)
{
    const int number = any_chosen_signal || (flags & O_ASYNC) ? REAL(fcntl)(fd, F_GETSIG) : 0;
    int error = number > 0 ? sigio_set_signal(socket, fd, number) : 0;
    if (!error && (flags & O_ASYNC) && !(error = sigio_enable(socket, fd, true)))
        error = or_errno(REAL(fcntl)(fd, F_SETFL, flags & ~O_ASYNC));
    return error;
}
