#include "process/control_channel.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

int control_fork(struct child *child, struct sheaf_error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return error_out_of_resources(error, -errno, "start a process");
    const pid_t pid = fork();
    const int cause = errno;
    *child = (struct child){.pid = pid < 0 ? 0 : pid, .channel = ends[pid == 0]};
    close(ends[pid != 0]);
    if (pid < 0)
        return error_set(error, -cause, "cannot start a process: %s; check 'ulimit -u'",
                         strerror(cause));
    return pid;
}

void control_send(int channel, const struct control_message *message)
{
    while (unix_send(channel, message, sizeof *message, &message->descriptors) == -EAGAIN)
        poll(&(struct pollfd){.fd = channel, .events = POLLOUT}, 1, -1);
}

void control_send_kind(int channel, enum control_kind kind)
{
    control_send(channel, &(struct control_message){.kind = kind});
}

void control_send_error(int channel, const struct sheaf_error *error)
{
    struct control_message message = {.kind = CONTROL_ERROR};
    error_set(&message.error, 0, "%s", error->text);
    control_send(channel, &message);
}

/* The sender may be a gateway, which is not trusted. */
static struct control_message receive(int channel)
{
    struct control_message message;
    struct descriptors descriptors;
    ssize_t length;
    while ((length = unix_receive(channel, &message, sizeof message, &descriptors)) == -EAGAIN)
        poll(&(struct pollfd){.fd = channel, .events = POLLIN}, 1, -1);
    if (length != sizeof message)
        message = (struct control_message){.kind = CONTROL_CLOSED};
    if (length == -EMFILE) {
        message.kind = CONTROL_ERROR;
        error_out_of_resources(&message.error, -EMFILE, "receive the guest's network device");
    }
    message.error.text[sizeof message.error.text - 1] = '\0';
    message.descriptors = descriptors;
    return message;
}

struct control_message control_receive(int channel)
{
    struct control_message message = receive(channel);
    descriptors_close(&message.descriptors);
    return message;
}

int control_await_ready(int channel, const char *sender, struct control_message *ready,
                        struct sheaf_error *error)
{
    struct control_message message = receive(channel);
    if (message.kind == CONTROL_READY && (message.descriptors.count > 0) == (ready != NULL)) {
        if (ready)
            *ready = message;
        return 0;
    }
    descriptors_close(&message.descriptors);
    if (message.kind == CONTROL_ERROR)
        return error_set(error, -EIO, "%s", message.error.text);
    return error_set(error, -EPIPE, "%s died while it was starting; check 'ulimit -a' and dmesg",
                     sender);
}
