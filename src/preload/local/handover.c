#include "preload/local/handover.h"

#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "os/clock.h"
#include "preload/local/epoll_set.h"
#include "preload/local/handshake.h"
#include "preload/local/holders.h"
#include "preload/local/relay.h"
#include "preload/local/stream.h"

/* How long the peer has to begin sending the unread bytes again, and then to finish that call. */
#define ANSWER_TIMEOUT (50 * MILLISECOND)
#define RESEND_TIMEOUT (5 * SECOND)
#define ANSWER_INTERVAL (100 * MICROSECOND)

static void answer_resend(struct connection *connection)
{
    pthread_mutex_lock(&connection->locks[WRITING]);
    stream_answer_resend(connection);
    pthread_mutex_unlock(&connection->locks[WRITING]);
}

/* The channel has ended. It needs the lock for reading, which it drops. */
static void detach(struct connection *connection)
{
    const int fd = connection->fd;
    pthread_mutex_lock(&connection->locks[WRITING]);
    stream_answer_resend(connection);
    epoll_item_release(connection);
    connection_detach(connection);
    pthread_mutex_unlock(&connection->locks[WRITING]);
    pthread_mutex_unlock(&connection->locks[READING]);
    connection_free(connection);
    handshake_cancel(fd);
    handshake_add_savings(fd);
    handshake_restart(fd);
    if (connection->next_state >= CONNECTION_REMOTE)
        holders_abandon(fd, connection->next_state);
    else
        socket_set_state(fd, connection->next_state);
}

void connection_settle(struct connection *connection)
{
    table_lock();
    pthread_mutex_lock(&connection->locks[READING]);
    if (connection->fd >= 0 && connection_is_finished(connection)) {
        detach(connection);
    } else {
        if (connection->fd >= 0 && connection->has_ended)
            answer_resend(connection);
        pthread_mutex_unlock(&connection->locks[READING]);
    }
    table_unlock();
}

/* ---- Handing over ---- */

static struct unread unread_of(const struct connection *connection)
{
    return reader_unread(&connection->reader, connection->reader.head);
}

/* Returns whether the ring has unread bytes of which it is not yet known where they will be. */
static bool awaits_resend(struct connection *connection, uint64_t waited)
{
    _Atomic uint32_t *resend = &connection->reader.ring->resend;
    if (!unread_of(connection).in_ring ||
        (connection_poll_kernel(connection) & (POLLRDHUP | POLLERR | POLLHUP)))
        return false;
    if (waited >= ANSWER_TIMEOUT)
        atomic_compare_exchange_strong(resend, &(uint32_t){RESEND_ASKED}, RESEND_DONE);
    return *resend % RESEND_UNIT != RESEND_DONE && waited < RESEND_TIMEOUT;
}

static void finish_handover(struct connection *connection)
{
    const int fd = connection->fd;
    const struct reader *reader = &connection->reader;
    const struct unread unread = unread_of(connection);
    const uint32_t resend = reader->ring->resend;
    /* A peer that died while it sent them again has sent nothing else. */
    const bool is_stuck = resend == RESEND_RUNNING &&
                          !(connection_poll_kernel(connection) & (POLLRDHUP | POLLERR | POLLHUP));
    const struct relay_start start = {
        .before = unread.in_kernel,
        .ring = reader->data,
        .offset = reader->head - reader->ring->base,
        .length = unread.in_ring,
        .repeated = resend == RESEND_RUNNING ? unread.in_ring : resend / RESEND_UNIT,
    };
    if (!start.length || resend == RESEND_DONE + RESEND_UNIT * start.length) {
        detach(connection);
        return;
    }
    /* The relay has the socket from now on, and the program's entry in a set moves to the new one.
     */
    epoll_item_release(connection);
    struct membership *membership = &descriptors[fd].tcp.membership;
    if (membership->set)
        REAL(epoll_ctl)(membership->set->fd, EPOLL_CTL_DEL, fd, NULL);
    answer_resend(connection);
    const int error = is_stuck ? -ETIMEDOUT : relay_start(fd, &start);
    if (membership->set)
        REAL(epoll_ctl)(membership->set->fd, EPOLL_CTL_ADD, fd, &membership->event);
    if (error) {
        REAL(connect)(fd, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr));
        dprintf(
            STDERR_FILENO,
            "sheaf: %s: a connection was reset, because its unread bytes could not follow it to "
            "another process or call: %s; check the limits in 'ulimit -a'\n",
            program_invocation_short_name, strerror(-error));
    }
    connection->next_state = CONNECTION_RELAYED;
    detach(connection);
}

/* Returns the first connection from `*fd` to `last` that is being handed over, or NULL. */
static struct connection *next_handed(int *fd, int last)
{
    for (; *fd <= last; ++*fd) {
        struct connection *connection = connection_of(*fd);
        if (connection && connection->is_handed)
            return connection;
    }
    return NULL;
}

/* All peers are asked before any is awaited. This process may be the peer too. */
void sockets_hand_over(int first, int last, bool (*test)(int fd))
{
    if (first == last && !descriptor_is_tcp(first))
        return;
    last = MIN(last, descriptors_end() - 1);
    for (int fd = first; fd <= last; fd++) {
        struct connection *connection = connection_of(fd);
        if (!descriptor_is_tcp(fd) || (test && !test(fd)))
            continue;
        if (!connection) {
            handshake_cancel(fd);
            continue;
        }
        pthread_mutex_lock(&connection->locks[READING]);
        connection->is_handed = true;
        if (connection->next_state < CONNECTION_REMOTE)
            connection->next_state = CONNECTION_SHARED;
        atomic_compare_exchange_strong(&connection->reader.ring->resend, &(uint32_t){RESEND_NONE},
                                       RESEND_ASKED);
        connection_end(connection);
    }
    const uint64_t start = sheaf_now();
    struct connection *handed = NULL;
    for (bool waits = true; waits;) {
        const uint64_t waited = sheaf_now() - start;
        waits = false;
        for (int fd = first; (handed = next_handed(&fd, last)); fd++)
            waits |= awaits_resend(handed, waited);
        for (int fd = 0; waits && fd < descriptors_end(); fd++) {
            if (connection_of(fd) && connection_of(fd)->writer.ring->resend == RESEND_ASKED &&
                (connection_of(fd)->writer.ring->tail & TAIL_ENDED))
                answer_resend(connection_of(fd));
        }
        if (waits)
            nanosleep(&(struct timespec){.tv_nsec = ANSWER_INTERVAL}, NULL);
    }
    for (int fd = first; (handed = next_handed(&fd, last)); fd++)
        finish_handover(handed);
    doorbells_flush();
}

void socket_share(int fd)
{
    sockets_hand_over(fd, fd, NULL);
    if (descriptor_is_tcp(fd) && !holders_add(fd))
        holders_abandon(fd, CONNECTION_NO_RESOURCES);
}

void socket_abandon(int fd, enum connection_state state)
{
    sockets_hand_over(fd, fd, NULL);
    if (descriptor_is_tcp(fd))
        holders_abandon(fd, state);
}

void socket_stop_accelerating(int fd, enum connection_state state)
{
    struct connection *connection = connection_of(fd);
    if (!connection) {
        socket_abandon(fd, state);
        return;
    }
    connection->next_state = state;
    connection_end(connection);
    pthread_mutex_lock(&connection->locks[READING]);
    if (connection_is_finished(connection)) {
        detach(connection);
        return;
    }
    pthread_mutex_unlock(&connection->locks[READING]);
    answer_resend(connection);
    socket_set_state(fd, state);
}

/* ---- Closing ---- */

/* As in the kernel, closing with unread bytes resets the connection. */
static void close_channel(struct connection *connection)
{
    connection->next_state = CONNECTION_CLOSING;
    connection_end(connection);
    pthread_mutex_lock(&connection->locks[READING]);
    const struct linger at_once = {1, 0};
    if (unread_of(connection).in_ring)
        REAL(setsockopt)(connection->fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    detach(connection);
}

void descriptor_release(int fd)
{
    const enum descriptor_kind kind = descriptor_kind(fd);
    if (kind == KIND_CHANNEL) {
        close_channel(connection_of(fd));
    } else if (kind == KIND_CANDIDATE) {
        const struct tcp_socket *tcp = &descriptors[fd].tcp;
        handshake_cancel(fd);
        /* The set keeps its entry while a duplicate is open, and that one does not know of it. */
        if (tcp->is_duplicated && tcp->membership.set)
            holders_abandon(fd, CONNECTION_EPOLL);
        else
            holders_remove(fd);
    } else if (kind == KIND_EPOLL) {
        epoll_set_close(fd);
    } else if (kind == KIND_PRIVATE) {
        *descriptors[fd].owner = -1;
    }
    if (kind != KIND_OTHER)
        descriptor_set_kind(fd, KIND_OTHER);
}

/* The number names something else now, which must not be touched. */
void descriptor_forget(int fd)
{
    if (descriptor_kind(fd) == KIND_OTHER)
        return;
    struct connection *connection = descriptor_is_tcp(fd) ? descriptors[fd].connection : NULL;
    if (connection) {
        connection_end(connection);
        pthread_mutex_lock(&connection->locks[READING]);
        pthread_mutex_lock(&connection->locks[WRITING]);
        epoll_item_release(connection);
        connection->fd = -1;
        descriptors[fd].connection = NULL;
        pthread_mutex_unlock(&connection->locks[WRITING]);
        pthread_mutex_unlock(&connection->locks[READING]);
        connection_free(connection);
    }
    if (descriptor_is_tcp(fd))
        descriptor_set_kind(fd, KIND_OTHER);
    descriptor_release(fd);
}
