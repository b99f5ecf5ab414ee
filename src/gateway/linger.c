#include "gateway/linger.h"

#include <errno.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gateway/host_socket.h"
#include "os/unix_socket.h"

#define CHUNK_SIZE (64 * KIB)

/* No event reports that a send queue without a FIN has emptied, so it is polled. */
#define POLL_INTERVAL_MIN MILLISECOND
#define POLL_INTERVAL_MAX SECOND

/* A peer that sends this much and takes nothing must learn that nobody reads. */
#define DISCARD_MAX (256 * MIB)

struct chunk {
    struct list_node node;
    size_t start;
    size_t end;
    uint8_t bytes[];
};

/* What another process needs to continue. The queued bytes follow it. */
struct linger_state {
    struct linger_label label;
    size_t queued;
    unsigned end; /* enum linger_end; 0 while more may be written */
    bool is_shut; /* the kernel has the FIN */
};

struct lingering {
    struct list_node node;
    struct lingers *lingers;
    struct linger_state state;
    int fd;
    struct list chunks;
    struct sheaf_watch *watch;
    struct timer timer;
    bool has_failed;
    size_t dropped; /* bytes that found no memory, and all that followed */
    size_t left;    /* at the latest progress */
    uint64_t progress_at;
    size_t discarded; /* since then */
};

static void release(struct lingering *linger, size_t lost)
{
    struct lingers *lingers = linger->lingers;
    LIST_EACH (node, &linger->chunks)
        free(CONTAINER_OF(node, struct chunk, node));
    sheaf_watch_free(linger->watch);
    loop_cancel_timer(lingers->loop, &linger->timer);
    close(linger->fd);
    list_remove(&linger->node);
    if (lingers->ended)
        lingers->ended(lingers, &linger->state.label, lost);
    free(linger);
}

/* Only unsent bytes of a finished stream count as lost: those in flight may well have arrived. */
static void finish(struct lingering *linger)
{
    const struct linger_state *state = &linger->state;
    size_t lost = linger->dropped;
    if (linger->has_failed && state->end & LINGER_FIN) {
        const size_t unsent = host_socket_queued(linger->fd, SIOCOUTQNSD);
        lost += state->queued + unsent - (state->is_shut && unsent);
    }
    host_socket_reset_on_close(linger->fd, linger->has_failed || state->end & LINGER_RESET);
    release(linger, lost);
}

static size_t send_spans(struct lingering *linger, const struct sheaf_span *spans, size_t count)
{
    const ptrdiff_t sent = linger->has_failed ? 0 : host_socket_send(linger->fd, spans, count);
    linger->has_failed |= sent < 0 && sent != -EAGAIN && sent != -ENOBUFS && sent != -ENOMEM;
    return sent < 0 ? 0 : (size_t)sent;
}

static void flush(struct lingering *linger)
{
    LIST_EACH (node, &linger->chunks) {
        struct chunk *chunk = CONTAINER_OF(node, struct chunk, node);
        const struct sheaf_span piece = {chunk->bytes + chunk->start, chunk->end - chunk->start};
        const size_t sent = send_spans(linger, &piece, 1);
        chunk->start += sent;
        linger->state.queued -= sent;
        if (sent < piece.length)
            return;
        list_remove(node);
        free(chunk);
    }
}

/* A peer that is blocked in a write would never read. A final reset tells it of the loss. */
static void discard(struct lingering *linger)
{
    const ssize_t result = recv(linger->fd, NULL, DISCARD_MAX, MSG_TRUNC);
    if (result > 0)
        linger->discarded += (size_t)result;
    if (result > 0 && linger->state.end)
        linger->state.end |= LINGER_RESET;
    const bool has_error = (result < 0 && errno != EAGAIN) || host_socket_get(linger->fd, SO_ERROR);
    linger->has_failed |= has_error || linger->discarded > DISCARD_MAX;
}

/* The acknowledgement of a FIN is often delayed, and only a reset has to wait for it. */
static bool is_delivered(const struct lingering *linger, size_t left)
{
    return !left || (left == 1 && linger->state.end == LINGER_FIN && linger->state.is_shut &&
                     !host_socket_queued(linger->fd, SIOCOUTQNSD));
}

static void socket_changed(int fd, unsigned events, void *context);

static void await_progress(struct lingering *linger, size_t left)
{
    const struct lingers *lingers = linger->lingers;
    const uint64_t now = sheaf_now();
    if (left != linger->left) {
        linger->left = left;
        linger->progress_at = now;
        linger->discarded = 0;
    }
    const uint64_t interval = POLL_INTERVAL_MIN + (now - linger->progress_at) / 2;
    loop_arm_timer(lingers->loop, &linger->timer, now + MIN(interval, POLL_INTERVAL_MAX));
    /* Without a watch, the timer alone does the job. */
    if (!linger->watch)
        sheaf_watch_new(lingers->loop, linger->fd, SHEAF_READABLE | SHEAF_WRITABLE | SHEAF_EDGE,
                        socket_changed, linger, &linger->watch);
}

static void advance(struct lingering *linger)
{
    const struct linger_state *state = &linger->state;
    discard(linger);
    flush(linger);
    if (state->end & LINGER_FIN && !state->queued && !state->is_shut && !linger->has_failed) {
        /* From here on, the peer gets the whole stream even if this process is killed. */
        linger->state.is_shut = true;
        host_socket_reset_on_close(linger->fd, false);
        (void)shutdown(linger->fd, SHUT_WR);
    }
    const size_t left = state->queued + host_socket_queued(linger->fd, SIOCOUTQ);
    if (linger->has_failed || is_delivered(linger, left))
        finish(linger);
    else
        await_progress(linger, left);
}

static void socket_changed(int fd, unsigned events, void *context)
{
    (void)fd;
    (void)events;
    advance(context);
}

static void poll_again(struct timer *timer)
{
    advance(CONTAINER_OF(timer, struct lingering, timer));
}

struct lingering *linger_new(struct lingers *lingers, int fd, const struct linger_label *label)
{
    struct lingering *linger = malloc(sizeof *linger);
    if (!linger)
        return NULL;
    *linger = (struct lingering){
        .lingers = lingers, .state.label = *label, .fd = fd, .timer.fire = poll_again};
    list_init(&linger->chunks);
    list_append(&lingers->all, &linger->node);
    return linger;
}

/* Returns where to put `length` more bytes, or NULL if they are lost. */
static uint8_t *extend(struct lingering *linger, size_t length)
{
    struct chunk *chunk = linger->dropped ? NULL : malloc(sizeof *chunk + length);
    if (!chunk) {
        linger->dropped += length;
        return NULL;
    }
    *chunk = (struct chunk){.end = length};
    list_append(&linger->chunks, &chunk->node);
    linger->state.queued += length;
    return chunk->bytes;
}

/*
 * What the kernel holds outlives any process, so it gets all that its limits allow. An autotuned
 * buffer may be larger than SO_SNDBUF can set, and so is filled first.
 */
void linger_write(struct lingering *linger, const struct sheaf_span *spans, size_t count)
{
    const int most = INT_MAX / 2;
    const bool is_first = !linger->state.queued && !linger->dropped;
    size_t sent = 0;
    if (is_first) {
        host_socket_set(linger->fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, most);
        sent = send_spans(linger, spans, count);
    }
    for (size_t i = 0; i < count; i++) {
        const size_t done = MIN(sent, spans[i].length);
        uint8_t *room = done < spans[i].length ? extend(linger, spans[i].length - done) : NULL;
        if (room)
            memcpy(room, (const uint8_t *)spans[i].data + done, spans[i].length - done);
        sent -= done;
    }
    if (is_first && linger->state.queued)
        host_socket_set(linger->fd, SOL_SOCKET, SO_SNDBUF, most);
    flush(linger);
}

void linger_end(struct lingering *linger, unsigned end)
{
    linger->state.end = linger->dropped ? LINGER_RESET : end;
    advance(linger);
}

void lingers_move(struct lingers *from, struct lingers *to)
{
    for (struct list_node *node; (node = list_pop(&from->all));) {
        struct lingering *linger = CONTAINER_OF(node, struct lingering, node);
        sheaf_watch_free(linger->watch);
        linger->watch = NULL;
        loop_cancel_timer(from->loop, &linger->timer);
        linger->lingers = to;
        list_append(&to->all, node);
        loop_arm_timer(to->loop, &linger->timer, 0);
    }
}

enum gateway_lingering gateway_lingering(const struct gateway *gateway)
{
    LIST_EACH (node, &gateway->shard.lingers.all) {
        if (!CONTAINER_OF(node, struct lingering, node)->state.is_shut)
            return GATEWAY_LINGERING_IN_PROCESS;
    }
    return list_is_empty(&gateway->shard.lingers.all) ? GATEWAY_LINGERING_NONE
                                                      : GATEWAY_LINGERING_IN_KERNEL;
}

/* ---- Between processes ---- */

static bool send_all(int channel, const uint8_t *bytes, size_t length)
{
    for (ssize_t sent; length; bytes += sent, length -= (size_t)sent) {
        if ((sent = send(channel, bytes, length, MSG_NOSIGNAL)) < 0)
            return false;
    }
    return true;
}

/* The answer shows that it was taken, and keeps descriptors from piling up in flight. */
static bool send_one(const struct lingering *linger, int channel)
{
    const struct descriptors descriptors = {.count = 1, .fds = {linger->fd}};
    bool is_taken = !unix_send(channel, &linger->state, sizeof linger->state, &descriptors);
    LIST_EACH (node, &linger->chunks) {
        const struct chunk *chunk = CONTAINER_OF(node, struct chunk, node);
        is_taken =
            is_taken && send_all(channel, chunk->bytes + chunk->start, chunk->end - chunk->start);
    }
    return is_taken && read(channel, &(char){0}, 1) == 1;
}

void lingers_close(struct gateway *gateway)
{
    const struct gateway_settings *settings = &gateway->settings;
    int channel = -1;
    if (!list_is_empty(&gateway->shard.lingers.all) && settings->callbacks.start_linger_process)
        channel = settings->callbacks.start_linger_process(settings->context);
    LIST_EACH (node, &gateway->shard.lingers.all) {
        struct lingering *linger = CONTAINER_OF(node, struct lingering, node);
        if (channel >= 0 && send_one(linger, channel)) {
            release(linger, linger->dropped);
            continue;
        }
        channel = -1;
        const size_t left = linger->state.queued + host_socket_queued(linger->fd, SIOCOUTQ);
        release(linger, linger->state.is_shut ? 0 : left + linger->dropped);
    }
}

static bool receive_bytes(struct lingering *linger, int channel, size_t length)
{
    while (linger->state.queued < length) {
        const size_t part = MIN(length - linger->state.queued, CHUNK_SIZE);
        uint8_t *room = extend(linger, part);
        for (size_t done = 0; done < part;) {
            const ssize_t result = room ? read(channel, room + done, part - done) : -1;
            if (result <= 0)
                return false;
            done += (size_t)result;
        }
    }
    return true;
}

static bool receive_one(struct lingers *lingers, int channel)
{
    struct linger_state state;
    struct descriptors descriptors;
    poll(&(struct pollfd){.fd = channel, .events = POLLIN}, 1, -1);
    const ssize_t length = unix_receive(channel, &state, sizeof state, &descriptors);
    struct lingering *linger = length == sizeof state && descriptors.count == 1
                                   ? linger_new(lingers, descriptors.fds[0], &state.label)
                                   : NULL;
    if (!linger) {
        descriptors_close(&descriptors);
        return false;
    }
    if (!receive_bytes(linger, channel, state.queued)) {
        release(linger, 0);
        return false;
    }
    linger->state = state;
    advance(linger);
    return send_all(channel, &(uint8_t){0}, 1);
}

void gateway_serve_lingering(struct sheaf_loop *loop, int channel)
{
    struct lingers lingers = {.loop = loop};
    list_init(&lingers.all);
    while (receive_one(&lingers, channel))
        continue;
    close(channel);
    while (!list_is_empty(&lingers.all))
        sheaf_loop_run(loop, NEVER);
}
