/* Notes between the processes that start a gateway. */
#include "process/control_channel.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

int control_open_channel(int ends[2], struct sheaf_error *error)
{
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return error_set(error, -errno, "cannot start: %s; check the limits in 'ulimit -a'",
                         strerror(errno));
    return 0;
}

int control_fork(struct child *child, struct sheaf_error *failure)
{
    int ends[2];
    const int result = control_open_channel(ends, failure);
    if (result < 0)
        return result;
    const pid_t pid = fork();
    const int error = errno;
    *child = (struct child){.pid = pid < 0 ? 0 : pid, .channel = ends[pid == 0]};
    close(ends[pid != 0]);
    if (pid < 0)
        return error_set(failure, -error, "cannot start a process: %s; check 'ulimit -u'",
                         strerror(error));
    return pid;
}

static void await(int channel, short events)
{
    poll(&(struct pollfd){.fd = channel, .events = events}, 1, -1);
}

static void send_with(int channel, const struct note *note, const struct descriptors *descriptors)
{
    while (unix_send(channel, note, sizeof *note, descriptors) == -EAGAIN)
        await(channel, POLLOUT);
}

/* The gateway's notes are not trusted. */
static struct note receive_with(int channel, struct descriptors *descriptors)
{
    struct note note;
    ssize_t length;
    while ((length = unix_receive(channel, &note, sizeof note, descriptors)) == -EAGAIN)
        await(channel, POLLIN);
    if (length != sizeof note)
        return (struct note){.kind = CONTROL_CLOSED};
    note.failure.text[sizeof note.failure.text - 1] = '\0';
    return note;
}

void control_send(int channel, const struct note *note)
{
    send_with(channel, note, NULL);
}

struct note control_receive(int channel)
{
    struct descriptors descriptors;
    const struct note note = receive_with(channel, &descriptors);
    descriptors_close(&descriptors);
    return note;
}

void control_send_ready(int channel, const struct descriptors *descriptors)
{
    send_with(channel, &(struct note){.kind = CONTROL_READY}, descriptors);
}

void control_send_error(int channel, const struct sheaf_error *error)
{
    struct note note = {.kind = CONTROL_ERROR};
    error_set(&note.failure, 0, "%s", error->text);
    control_send(channel, &note);
}

int control_await_ready(int channel, const char *who, struct descriptors *descriptors,
                        struct sheaf_error *error)
{
    struct descriptors received;
    const struct note note = receive_with(channel, &received);
    if (note.kind == CONTROL_READY && (received.count > 0) == (descriptors != NULL)) {
        if (descriptors)
            *descriptors = received;
        return 0;
    }
    descriptors_close(&received);
    if (note.kind == CONTROL_ERROR)
        return error_set(error, -EIO, "%s", note.failure.text);
    return error_set(error, -EPIPE, "%s ended while it started; check 'ulimit -a' and dmesg", who);
}
