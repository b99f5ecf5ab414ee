#include "preload/relay/relay.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "os/unix_socket.h"
#include "preload/fd/holders.h"
#include "preload/sockets/address.h"
#include "preload/thread/drive.h"

#define ROUND_DESCRIPTORS 64
#define RETRY_INTERVAL (10 * MILLISECOND)

/* This leaves room for about 20 connections. The rest wait in the listener's own backlog. */
#define LISTENER_BUFFER (8 * KIB)

/* Linux's usual size, whatever wmem_default is, because a close sends only so many datagrams. */
#define DATAGRAM_SEND_BUFFER (104 * KIB)

#define WATCHED (POLLER_READABLE | POLLER_HALF_CLOSED | POLLER_EDGE)

uint8_t relay_buffer[RELAY_BUFFER_SIZE];

static struct table relays;
static size_t count;
static struct list scheduled = {{&scheduled.ends, &scheduled.ends}};
static struct list delayed = {{&delayed.ends, &delayed.ends}};

/* ---- Finding a relay ---- */

static void set_key(struct relay *relay, enum relay_key key, uint64_t cookie)
{
    struct relay_name *name = &relay->keys[key];
    if (name->cookie)
        table_remove(&relays, &name->node);
    *name = (struct relay_name){.cookie = cookie, .relay = relay};
    if (cookie)
        table_insert(&relays, &name->node, (uint32_t)cookie);
}

struct relay *relay_find(uint64_t cookie, enum relay_key *key)
{
    TABLE_EACH_MATCH (node, &relays, (uint32_t)cookie) {
        const struct relay_name *name = CONTAINER_OF(node, struct relay_name, node);
        if (name->cookie == cookie) {
            *key = (enum relay_key)(name - name->relay->keys);
            return name->relay;
        }
    }
    return NULL;
}

size_t relay_count(void)
{
    return count;
}

/* ---- Running ---- */

void relay_schedule(struct relay *relay)
{
    if (!list_is_linked(&relay->node))
        list_append(&scheduled, &relay->node);
}

static void schedule_delayed(struct timer *timer)
{
    (void)timer;
    for (struct list_node *node; (node = list_pop(&delayed));)
        list_append(&scheduled, node);
}

void relay_retry_later(struct relay *relay)
{
    static struct timer timer = {.fire = schedule_delayed};
    list_remove(&relay->node);
    list_append(&delayed, &relay->node);
    if (!timer_is_armed(&timer))
        loop_arm_timer(process_loop, &timer, loop_now(process_loop) + RETRY_INTERVAL);
}

bool relays_run(void)
{
    struct list_node last;
    list_append(&scheduled, &last);
    for (struct list_node *node; (node = list_pop(&scheduled)) != &last;)
        relay_run(CONTAINER_OF(node, struct relay, node));
    return !list_is_empty(&scheduled);
}

void relays_catch_up(void)
{
    holders_check();
    /* One round sees only so many descriptors. */
    for (size_t i = 0; i <= count / ROUND_DESCRIPTORS && drive_with_kernel(); i++)
        continue;
    relays_run();
}

void relay_run(struct relay *relay)
{
    bool (*const move)(struct relay *) = relay->role == ROLE_DATAGRAM    ? relay_datagrams
                                         : relay->role == ROLE_LISTENING ? relay_listener
                                                                         : relay_stream;
    if (relay->end >= 0 && !move(relay))
        relay_free(relay);
}

static void on_socket_event(struct wait_entry *entry, unsigned events)
{
    (void)events;
    relay_schedule(CONTAINER_OF(entry, struct relay, entry));
}

static void on_end_event(struct poller_watch *watch, unsigned events)
{
    struct relay *relay = CONTAINER_OF(watch, struct relay, watch);
    relay->has_input |= (events & POLLER_READABLE) != 0;
    relay->input_ended |= (events & POLLER_HALF_CLOSED) != 0;
    relay->is_closed |= (events & POLLER_FAILED) != 0;
    if (events & (POLLER_WRITABLE | POLLER_FAILED))
        relay->is_full = false;
    relay_schedule(relay);
}

/* Each read of the program's would be an edge, so room is watched for only while it is lacking. */
void relay_set_full(struct relay *relay, bool is_full)
{
    relay->is_full = is_full;
    poller_set(process_loop->poller, &relay->watch, relay->end,
               WATCHED | (is_full ? POLLER_WRITABLE : 0U));
}

void relay_label(const struct relay *relay, enum label_kind kind, int error)
{
    struct label label = {.kind = (uint16_t)kind, .error = (uint16_t)-error};
    struct sheaf_endpoint local;
    struct sheaf_endpoint peer;
    sheaf_socket_endpoints(relay->socket->handle, &local, &peer);
    address_export(local.port && kind != LABEL_FAILED ? &local : &relay->socket->bound,
                   relay->socket->family, &label.local.any, &(socklen_t){sizeof label.local});
    address_export(&peer, relay->socket->family, &label.peer.any, &(socklen_t){sizeof label.peer});
    label_write(relay->end, label);
}

void relay_set_send_buffer(int fd, int size)
{
    REAL(setsockopt)(fd, SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
}

void relay_update_role(struct relay *relay, int shared)
{
    const enum socket_stage stage = socket_status(relay->socket).stage;
    relay_schedule(relay);
    if (relay->role != ROLE_IDLE)
        return;
    if (!relay->socket->is_stream) {
        relay->role = ROLE_DATAGRAM;
        relay_set_send_buffer(relay->end, RELAY_BUFFER_SIZE);
        relay_set_send_buffer(shared, DATAGRAM_SEND_BUFFER);
    } else if (stage == STAGE_LISTENING) {
        relay->role = ROLE_LISTENING;
        relay_set_send_buffer(relay->end, LISTENER_BUFFER);
        relay_label(relay, LABEL_LISTENING, 0);
        REAL(shutdown)(relay->end, SHUT_RD); /* a write to a listener gives EPIPE */
        set_key(relay, KEY_REAL, kernel_cookie(relay->fd));
    } else if (stage != STAGE_IDLE) {
        relay_stream_begin(relay, shared);
    }
}

/* ---- Making and freeing ---- */

static struct relay *relay_new(struct socket *socket, int fd)
{
    struct relay *relay = malloc(sizeof *relay);
    if (!relay)
        return NULL;
    *relay = (struct relay){.socket = socket,
                            .fd = fd,
                            .end = -1,
                            .unclaimed = -1,
                            .pending_fd = -1,
                            .entry.wake = on_socket_event,
                            .watch.ready = on_end_event};
    file_hold(&socket->file);
    socket->nonblocking = true;
    socket->is_relayed = true;
    list_append(&socket->file.wait_queue, &relay->entry.node);
    count++;
    return relay;
}

void relay_free(struct relay *relay)
{
    set_key(relay, KEY_SHARED, 0);
    poller_remove(process_loop->poller, &relay->watch);
    list_remove(&relay->entry.node);
    list_remove(&relay->node);
    descriptor_close(&relay->end);
    if (relay->unclaimed >= 0)
        return;
    set_key(relay, KEY_PLACEHOLDER, 0);
    set_key(relay, KEY_REAL, 0);
    file_release(&relay->socket->file);
    descriptor_close(&relay->fd);
    descriptor_close(&relay->pending_fd);
    free(relay->pending);
    free(relay);
    count--;
}

static void copy_waiting_options(const struct relay *relay, int shared)
{
    static const int names[] = {SO_RCVTIMEO, SO_SNDTIMEO, SO_RCVLOWAT, SO_OOBINLINE};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        struct timeval value = {0};
        socklen_t length = sizeof value;
        const struct timeval usual = {0};
        if (OUTSIDE(getsockopt(relay->fd, SOL_SOCKET, names[i], &value, &length)) == 0 &&
            memcmp(&value, &usual, sizeof value) != 0 &&
            (names[i] != SO_RCVLOWAT || memcmp(&value, &(int){1}, sizeof(int)) != 0))
            REAL(setsockopt)(shared, SOL_SOCKET, names[i], &value, length);
    }
    const int offset = socket_option(relay->socket, OPTION_PEEK_OFFSET);
    if (relay->socket->is_stream && options_include(&relay->socket->options, OPTION_PEEK_OFFSET))
        REAL(setsockopt)(shared, SOL_SOCKET, SO_PEEK_OFF, &offset, sizeof offset);
}

/* Returns the programs' end, or -errno. */
static int open_ends(struct relay *relay, int flags)
{
    const struct socket *socket = relay->socket;
    struct label label = {.kind = socket->is_stream ? LABEL_STREAM : LABEL_DATAGRAM};
    label.local.any.sa_family = socket->family;
    int ends[2];
    if (socketpair(AF_UNIX, socket->is_stream ? SOCK_STREAM : SOCK_SEQPACKET, 0, ends) < 0)
        return -errno;
    int error = label_write(ends[1], label);
    if (error || (error = poller_set(process_loop->poller, &relay->watch, ends[0], WATCHED))) {
        close(ends[0]);
        close(ends[1]);
        return error;
    }
    relay->end = ends[0];
    if (flags & O_NONBLOCK)
        REAL(fcntl)(ends[1], F_SETFL, O_NONBLOCK);
    set_key(relay, KEY_SHARED, kernel_cookie(ends[1]));
    copy_waiting_options(relay, ends[1]);
    relay_update_role(relay, ends[1]);
    return ends[1];
}

int relay_open(int fd, int flags, struct relay **made)
{
    struct relay *relay = relay_new(socket_of(descriptor_file(fd)), fd);
    const int shared = relay ? open_ends(relay, flags) : -ENOMEM;
    if (shared >= 0)
        *made = relay;
    else if (relay)
        relay_free(relay);
    else
        close(fd);
    return shared;
}

/* The programs' placeholder cannot serve here, since we wait for the last of them to close it. */
static int open_descriptor(struct relay *relay)
{
    const int real_fd = relay->socket->file.real_fd;
    const int type = relay->socket->is_stream ? SOCK_STREAM : SOCK_DGRAM;
    const int fd = real_fd >= 0 ? REAL(dup)(real_fd) : REAL(socket)(relay->socket->family, type, 0);
    const int error = fd < 0 ? -errno : socket_attach(relay->socket, fd);
    if (error && fd >= 0)
        close(fd);
    relay->fd = error ? -1 : fd;
    return error;
}

/*
 * Processes that held a wildcard socket before it was adopted each come with the real one. If the
 * programs' end is no longer here by then, the socket gets a second relay.
 */
int relay_claim(struct relay *relay, enum relay_key key, int placeholder)
{
    const int flags = REAL(fcntl)(placeholder, F_GETFL);
    if (relay->end < 0 && relay->unclaimed < 0) {
        const int error = relay->fd < 0 ? open_descriptor(relay) : 0;
        const int shared = error ? error : open_ends(relay, flags);
        if (shared < 0 || !relay->keys[KEY_PLACEHOLDER].cookie)
            return shared;
        relay->unclaimed = shared;
    }
    if (relay->unclaimed >= 0 || key != KEY_REAL)
        return relay->unclaimed < 0 ? UNKNOWN_SOCKET : or_errno(REAL(dup)(relay->unclaimed));
    const int copy = OUTSIDE(dup(relay->fd));
    return copy < 0 ? copy : relay_open(copy, flags, &relay);
}

/* A socket that nobody has claimed ends as at a program's exit: what was written is delivered. */
static void on_placeholder_closed(struct file *file)
{
    enum relay_key key = KEY_COUNT;
    struct relay *relay = relay_find(file->holders.cookie, &key);
    if (relay) {
        const struct socket_status status = socket_status(relay->socket);
        if (relay->unclaimed < 0 && relay->socket->is_stream && status.stage == STAGE_CONNECTED &&
            !socket_resets_at_exit(relay->socket))
            sheaf_consume(relay->socket->handle, status.readable);
        set_key(relay, KEY_PLACEHOLDER, 0);
        descriptor_close(&relay->unclaimed);
        if (relay->end < 0)
            relay_free(relay);
    }
    file_release(file);
}

int relays_take_over(void)
{
    const int error = table_init(&relays, stack_memory(process_stack));
    if (error)
        return error;
    holders_take_over(on_placeholder_closed);
    LIST_EACH (node, &open_files) {
        struct file *file = file_at(node);
        struct relay *relay = relay_new(socket_of(file), -1);
        if (!relay)
            return -ENOMEM;
        set_key(relay, KEY_PLACEHOLDER, file->holders.cookie);
        if (file->real_fd >= 0)
            set_key(relay, KEY_REAL, kernel_cookie(file->real_fd));
    }
    return 0;
}
