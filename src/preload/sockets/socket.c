/* A socket's life, its readiness and its waiting. */
#include "preload/sockets/socket.h"

#include <stdlib.h>

#include "preload/ending.h"
#include "preload/fd/call.h"
#include "preload/sleep.h"
#include "preload/sockets/links.h"

#define READABLE (POLLIN | POLLRDNORM)
#define WRITABLE (POLLOUT | POLLWRNORM)
#define ANY_CHANGE (READABLE | WRITABLE | POLLWRBAND | POLLRDHUP | POLLHUP | POLLERR)

/* A longer time-out is none. */
#define TIMEOUT_SECONDS_MAX (INT64_C(1) << 32)

static struct list sockets = {{&sockets.ends, &sockets.ends}};

/* Linux reports a reset that follows the peer's FIN as a broken pipe. */
static int error_of(const struct socket_status *status)
{
    const bool broke = status->error == -ECONNRESET && status->peer_ended && !status->writing_shut;
    return broke ? -EPIPE : status->error;
}

void socket_fetch_error(struct socket *socket)
{
    if (!socket->is_stream) {
        socket->error = sheaf_socket_error(socket->handle);
    } else if (!socket->error_fetched) {
        const struct socket_status status = stack_status(socket->handle);
        socket->error = error_of(&status);
        socket->error_fetched = true;
    }
}

void socket_clear_error(struct socket *socket)
{
    if (socket->error && socket->is_stream)
        links_mark_losses_reported();
    socket->error = 0;
}

int socket_take_error(struct socket *socket)
{
    socket_status(socket);
    const int error = socket->error;
    socket_clear_error(socket);
    return error;
}

static unsigned readiness(struct file *file)
{
    struct socket *socket = socket_of(file);
    const struct socket_status status = socket_status(socket);
    unsigned events = status.readable ? READABLE : 0;
    if (status.stage == STAGE_LISTENING)
        return events;
    if (socket->error)
        events |= POLLERR;
    if (status.reading_shut)
        events |= READABLE | POLLRDHUP;
    if (status.reading_shut && status.writing_shut)
        events |= POLLHUP;
    if (!socket->is_stream) {
        const bool has_room = stack_is_writable(socket->handle) || links_have_lost_peers();
        return events | (has_room ? WRITABLE | POLLWRBAND : 0);
    }
    if (status.stage == STAGE_IDLE)
        return events | POLLHUP | WRITABLE;
    if (status.stage == STAGE_CONNECTING)
        return events;
    return events | (status.writing_shut || stack_is_writable(socket->handle) ? WRITABLE : 0);
}

static bool resets_at_close(const struct socket *socket)
{
    const struct linger *linger = &socket->options.values[OPTION_LINGER].linger;
    return linger->l_onoff && !linger->l_linger;
}

static void destroy(struct file *file)
{
    struct socket *socket = socket_of(file);
    list_remove(&socket->node);
    if (resets_at_close(socket))
        sheaf_abort(socket->handle);
    else
        sheaf_close(socket->handle);
    free(socket);
}

static void cancel_reads(struct socket *socket)
{
    LIST_EACH (node, &socket->reads) {
        const struct posted_read *posted = CONTAINER_OF(node, struct posted_read, node);
        stack_cancel(socket->handle, posted->buffer, posted);
    }
    while (!list_is_empty(&socket->reads))
        drive_stack();
}

/* A stream stays open: closing one with unread data would throw away what it has to send. */
void sockets_abandon(void)
{
    for (struct list_node *node; (node = list_pop(&sockets));) {
        struct socket *socket = CONTAINER_OF(node, struct socket, node);
        sheaf_socket_watch(socket->handle, NULL, NULL);
        cancel_reads(socket);
        if (resets_at_close(socket))
            sheaf_abort(socket->handle);
        else if (stack_status(socket->handle).stage != STAGE_CONNECTED)
            sheaf_close(socket->handle);
    }
}

void sockets_reset_abortive(void)
{
    LIST_EACH (node, &sockets) {
        struct socket *socket = CONTAINER_OF(node, struct socket, node);
        if (resets_at_close(socket) && stack_status(socket->handle).stage == STAGE_CONNECTED)
            socket_renew(socket);
    }
}

void sockets_wake_senders(void)
{
    LIST_EACH (node, &sockets) {
        struct socket *socket = CONTAINER_OF(node, struct socket, node);
        if (!socket->is_stream && !stack_is_writable(socket->handle))
            file_changed(&socket->file, WRITABLE | POLLWRBAND);
    }
}

void sockets_after_fork(void)
{
    list_init(&sockets);
}

static void take_events(struct sheaf_socket *handle, unsigned events, void *context)
{
    struct socket *socket = context;
    unsigned changes = events & SHEAF_WRITABLE ? WRITABLE | POLLWRBAND : 0;
    if (events & SHEAF_READABLE)
        changes |= socket->is_stream && stack_status(handle).peer_ended ? ANY_CHANGE : READABLE;
    file_changed(&socket->file, events & (SHEAF_FAILED | SHEAF_FINISHED) ? ANY_CHANGE : changes);
}

struct socket *socket_new(struct sheaf_stack *stack, struct sheaf_socket *handle,
                          sa_family_t family, bool is_stream)
{
    static const struct file_operations calls = {.readiness = readiness, .destroy = destroy};
    struct socket *socket = calloc(1, sizeof *socket);
    if (!socket) {
        sheaf_abort(handle);
        return NULL;
    }
    file_init(&socket->file, &calls);
    list_append(&sockets, &socket->node);
    list_init(&socket->reads);
    socket->stack = stack;
    socket->handle = handle;
    socket->family = family;
    socket->is_stream = is_stream;
    sheaf_socket_watch(handle, take_events, socket);
    return socket;
}

int socket_renew(struct socket *socket)
{
    struct sheaf_socket *handle = NULL;
    const int error =
        sheaf_socket_new(socket->stack, socket->is_stream ? SHEAF_TCP : SHEAF_UDP, &handle);
    if (error)
        return error;
    sheaf_abort(socket->handle);
    socket->handle = handle;
    socket->error_fetched = false;
    sheaf_socket_watch(handle, take_events, socket);
    options_apply(socket);
    return 0;
}

void socket_wake_all(struct socket *socket)
{
    file_changed(&socket->file, ANY_CHANGE);
}

void socket_mark_shut(struct socket *socket, int how)
{
    socket->reading_shut = socket->reading_shut || how != SHUT_WR;
    socket->writing_shut = socket->writing_shut || how != SHUT_RD;
    socket_wake_all(socket);
}

static uint64_t deadline_after(const struct timeval *time)
{
    if (!timerisset(time) || time->tv_sec >= TIMEOUT_SECONDS_MAX)
        return NEVER;
    return sheaf_now() + (uint64_t)time->tv_sec * SECOND + (uint64_t)time->tv_usec * MICROSECOND;
}

int socket_wait(struct socket *socket, struct io_wait *io_wait)
{
    if (!socket_may_sleep(socket, io_wait)) {
        if (io_wait->driven)
            return -EAGAIN;
        io_wait->driven = true;
        drive_stack();
        return 0;
    }
    if (!io_wait->deadline)
        io_wait->deadline = deadline_after(&socket->options.values[io_wait->timeout].time);
    const int result =
        sleep_on(&socket->file, io_wait->deadline,
                 io_wait->deadline == NEVER ? SLEEP_RESTARTABLE : SLEEP_INTERRUPTIBLE);
    return result == -ETIMEDOUT ? -EAGAIN : result;
}

bool socket_should_try_kernel(struct socket *socket, bool has_own, bool certain)
{
    if (socket->file.kernel_fd < 0 || (has_own && !socket->kernel_first))
        return false;
    return file_kernel_readiness(&socket->file, certain && !has_own) != 0;
}
