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

void control_close_channel(struct child *child)
{
    if (child->channel >= 0)
        close(child->channel);
    child->channel = -1;
}

static void await(int channel, short events)
{
    poll(&(struct pollfd){.fd = channel, .events = events}, 1, -1);
}

static void send_with(int channel, const struct control_message *message,
                      const struct descriptors *descriptors)
{
    while (unix_send(channel, message, sizeof *message, descriptors) == -EAGAIN)
        await(channel, POLLOUT);
}

void control_send(int channel, const struct control_message *message)
{
    send_with(channel, message, NULL);
}

void control_send_error(int channel, const struct sheaf_error *error)
{
    struct control_message message = {.kind = CONTROL_ERROR};
    error_set(&message.error, 0, "%s", error->text);
    control_send(channel, &message);
}

void control_send_ready(int channel, const struct control_payload *payload)
{
    const struct control_message message = {CONTROL_READY, .number = payload ? payload->number : 0};
    send_with(channel, &message, payload ? &payload->descriptors : NULL);
}

/* The sender may be a gateway, which is not trusted. */
static struct control_message receive_with(int channel, struct descriptors *descriptors)
{
    struct control_message message;
    ssize_t length;
    while ((length = unix_receive(channel, &message, sizeof message, descriptors)) == -EAGAIN)
        await(channel, POLLIN);
    if (length != sizeof message)
        return (struct control_message){.kind = CONTROL_CLOSED};
    message.error.text[sizeof message.error.text - 1] = '\0';
    return message;
}

struct control_message control_receive(int channel)
{
    struct descriptors descriptors;
    const struct control_message message = receive_with(channel, &descriptors);
    descriptors_close(&descriptors);
    return message;
}

int control_await_ready(int channel, const char *sender, struct control_payload *payload,
                        struct sheaf_error *error)
{
    struct descriptors received;
    const struct control_message message = receive_with(channel, &received);
    if (message.kind == CONTROL_READY && (received.count > 0) == (payload != NULL)) {
        if (payload)
            *payload = (struct control_payload){message.number, received};
        return 0;
    }
    descriptors_close(&received);
    if (message.kind == CONTROL_ERROR)
        return error_set(error, -EIO, "%s", message.error.text);
    return error_set(error, -EPIPE, "%s died while it was starting; check 'ulimit -a' and dmesg",
                     sender);
}
