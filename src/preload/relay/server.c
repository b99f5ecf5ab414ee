#include "preload/relay/server.h"

#include <linux/capability.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/fd/holders.h"
#include "preload/fd/log.h"
#include "preload/relay/relay.h"
#include "preload/shared/rendezvous.h"
#include "preload/thread/drive.h"

struct channel {
    struct poller_watch watch;
    struct task task;
    bool has_ended;
};

static size_t channel_count;
static int last_channel = -1;
static union message_buffer buffer;
static struct sheaf_error logged;

void server_release_last(void)
{
    if (last_channel >= 0)
        close(last_channel);
    last_channel = -1;
}

/* The process has closed its sockets before, so their relays have been scheduled before this. */
static void channel_free(struct channel *channel)
{
    server_release_last();
    last_channel = channel->watch.fd;
    poller_remove(process_loop->poller, &channel->watch);
    list_remove(&channel->task.node);
    free(channel);
    channel_count--;
}

static bool answer(int socket, struct message *message, int fd, int error)
{
    logged.text[0] = '\0';
    const struct reply reply = error ? (struct reply){error, -1} : request_answer(message, fd);
    message->result = reply.result;
    if (reply.result < 0) {
        message->data_length = (uint32_t)strlen(logged.text);
        memcpy(message->data, logged.text, message->data_length);
    }
    const size_t length = MESSAGE_HEADER_SIZE + message->data_length;
    error = packet_send(socket, message, length, reply.shared, MSG_DONTWAIT);
    if (reply.shared >= 0)
        close(reply.shared);
    if (error == -ETOOMANYREFS) {
        message->result = -ENOBUFS;
        error = packet_send(socket, message, length, -1, MSG_DONTWAIT);
    }
    loop_expect_answer(process_loop);
    return !error;
}

/* A process has one request at a time, so each makes an edge. */
static void serve(struct task *task)
{
    struct channel *channel = CONTAINER_OF(task, struct channel, task);
    struct message *message = &buffer.message;
    int fd = -1;
    if (channel->has_ended) {
        channel_free(channel);
        return;
    }
    const ssize_t length =
        packet_receive(channel->watch.fd, message, sizeof buffer, &fd, MSG_DONTWAIT);
    if (length == -EAGAIN)
        return;
    const bool is_valid = length > 0 && message_is_valid(message, (size_t)length);
    if (!is_valid && fd >= 0)
        close(fd);
    if (length == -EMFILE)
        memset(message, 0, MESSAGE_HEADER_SIZE);
    if ((is_valid || length == -EMFILE) &&
        answer(channel->watch.fd, message, fd, is_valid ? 0 : -ENFILE))
        return;
    channel->has_ended = true;
    holders_check();
    drive_with_kernel();
    list_remove(&task->node);
    task_schedule(task);
}

static void on_request(struct poller_watch *watch, unsigned events)
{
    (void)events;
    task_schedule(&CONTAINER_OF(watch, struct channel, watch)->task);
}

static void channel_add(int fd)
{
    struct channel *channel = malloc(sizeof *channel);
    if (channel)
        *channel = (struct channel){.watch.ready = on_request, .task.run = serve};
    if (channel &&
        poller_set(process_loop->poller, &channel->watch, fd, POLLER_READABLE | POLLER_EDGE) == 0) {
        channel_count++;
        return;
    }
    free(channel);
    close(fd);
}

static void accept_channels(void)
{
    for (int fd; (fd = rendezvous_accept()) >= 0;) {
        rendezvous_welcome(fd);
        channel_add(fd);
    }
}

/* Some requests reach the kernel's sockets, and the process that makes one may have no rights. */
static void drop_network_capabilities(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    if (REAL(syscall)(SYS_capget, &header, sets) < 0)
        return;
    sets[0].effective &= ~(CAP_TO_MASK(CAP_NET_ADMIN) | CAP_TO_MASK(CAP_NET_RAW) |
                           CAP_TO_MASK(CAP_NET_BIND_SERVICE));
    REAL(syscall)(SYS_capset, &header, sets);
}

void server_run(int channel)
{
    log_capture(&logged);
    drop_network_capabilities();
    if (relays_take_over() < 0)
        return;
    channel_add(channel);
    rendezvous_set_handler(accept_channels);
    accept_channels();
    for (bool is_busy = true; channel_count || relay_count(); is_busy = tasks_run()) {
        server_release_last();
        if (is_busy)
            loop_step(process_loop);
        else
            sheaf_loop_run(process_loop, NEVER);
    }
}
