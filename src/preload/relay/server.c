#include "preload/relay/server.h"

#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "preload/fd/log.h"
#include "preload/relay/relay.h"
#include "preload/shared/rendezvous.h"
#include "preload/thread/drive.h"

#define BATCH 64 /* requests of one process, before the others have their turn */

struct channel {
    struct poller_watch watch;
    struct list_node node; /* in `scheduled` */
};

static struct list scheduled = {{&scheduled.ends, &scheduled.ends}};
static size_t channel_count;
static int last_channel = -1;
static union message_buffer buffer;
static struct sheaf_error logged;

static void release_last(void)
{
    if (last_channel >= 0)
        close(last_channel);
    last_channel = -1;
}

/* When the first process of a PID namespace ends, the kernel kills this one too. */
void server_release_last(void)
{
    struct ucred peer = {0};
    REAL(getsockopt)(last_channel, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    if (peer.pid != 1)
        release_last();
}

static void channel_free(struct channel *channel)
{
    relays_catch_up();
    release_last();
    last_channel = channel->watch.fd;
    poller_remove(process_loop->poller, &channel->watch);
    list_remove(&channel->node);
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

static void on_request(struct poller_watch *watch, unsigned events)
{
    (void)events;
    struct channel *channel = CONTAINER_OF(watch, struct channel, watch);
    if (!list_is_linked(&channel->node))
        list_append(&scheduled, &channel->node);
}

/* After a request that has a reply, the process sends nothing before it gets that. */
static void serve(struct channel *channel)
{
    const int socket = channel->watch.fd;
    struct message *message = &buffer.message;
    for (unsigned i = 0; i < BATCH; i++) {
        int fd = -1;
        const ssize_t length = packet_receive(socket, message, sizeof buffer, &fd, MSG_DONTWAIT);
        if (length == -EAGAIN)
            return;
        const bool is_valid = length > 0 && message_is_valid(message, (size_t)length);
        if (!is_valid && fd >= 0)
            close(fd);
        if ((is_valid || length == -EMFILE) && message->kind == REQUEST_SET_QUIETLY) {
            if (is_valid)
                request_answer(message, fd);
            continue;
        }
        if (length == -EMFILE)
            memset(message, 0, MESSAGE_HEADER_SIZE);
        if (!(is_valid || length == -EMFILE) ||
            !answer(socket, message, fd, is_valid ? 0 : -ENFILE))
            channel_free(channel);
        return;
    }
    on_request(&channel->watch, 0);
}

/* Returns whether there is more to do. */
static bool run_scheduled(void)
{
    struct list_node last;
    list_append(&scheduled, &last);
    for (struct list_node *node; (node = list_pop(&scheduled)) != &last;)
        serve(CONTAINER_OF(node, struct channel, node));
    return relays_run() || !list_is_empty(&scheduled);
}

static void channel_add(int fd)
{
    struct channel *channel = malloc(sizeof *channel);
    if (channel)
        *channel = (struct channel){.watch.ready = on_request};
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
        rendezvous_answer(fd, 0);
        channel_add(fd);
    }
}

/* Busy polling pays only if this process, the program and its peer can each have a core. */
static bool has_spare_core(void)
{
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) < 0 || CPU_COUNT(&cores) >= 3;
}

void server_run(int channel)
{
    log_capture(&logged);
    if (relays_take_over() < 0)
        return;
    channel_add(channel);
    rendezvous_set_handler(accept_channels);
    accept_channels();
    const bool may_busy_poll = has_spare_core();
    for (bool is_busy = true; channel_count || relay_count(); is_busy = run_scheduled()) {
        release_last();
        process_loop->had_io &= may_busy_poll;
        if (is_busy)
            loop_step(process_loop);
        else
            sheaf_loop_run(process_loop, NEVER);
    }
}
