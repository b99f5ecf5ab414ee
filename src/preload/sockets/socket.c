#include "preload/sockets/socket.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "preload/fd/log.h"
#include "preload/sockets/error_queue.h"
#include "preload/sockets/links.h"
#include "preload/sockets/sigio.h"
#include "preload/sockets/urgent.h"
#include "preload/thread/drive.h"
#include "preload/wait/epoll.h"
#include "preload/wait/wait.h"

#define READABLE (POLLIN | POLLRDNORM)
#define WRITABLE (POLLOUT | POLLWRNORM)
#define ANY_CHANGE (READABLE | WRITABLE | POLLWRBAND | POLLPRI | POLLRDHUP | POLLHUP | POLLERR)

#define LINGER_INTERVAL_MIN (50 * MICROSECOND)
#define LINGER_INTERVAL_MAX (16 * MILLISECOND)

/* A longer time-out counts as none. */
#define TIMEOUT_SECONDS_MAX (INT64_C(1) << 32)

/* These two are kept out of line, so that call_begin() is inlined. */
__attribute__((cold, noinline)) static bool refuse_nested_call(struct call *call)
{
    *call = (struct call){.result = -EDEADLK};
    log_error(0, "a socket call failed because it interrupted Sheaf's own work; use no socket "
                 "in the handler of a fault such as SIGSEGV, or after exit() has finished");
    return true;
}

__attribute__((noinline)) static bool begin_without_socket(struct call *call, int fd)
{
    *call = (struct call){
        .result = descriptor_kind(fd) == DESCRIPTOR_INHERITED ? descriptors_share() : 0};
    if (call->result)
        return true;
    preload_leave();
    return false;
}

inline bool call_begin(struct call *call, int fd, unsigned flags)
{
    if (preload_is_inside())
        return refuse_nested_call(call);
    if (flags & CALL_CANCELLABLE)
        preload_enter_cancellable();
    else
        preload_enter();
    if (descriptor_kind(fd) != DESCRIPTOR_SOCKET)
        return begin_without_socket(call, fd);
    *call = (struct call){.socket = socket_of(descriptor_file(fd))};
    file_hold(&call->socket->file);
    return true;
}

bool call_end(struct call *call, ssize_t result)
{
    if (call->socket)
        file_release(&call->socket->file);
    if (call->result != -EDEADLK)
        preload_leave();
    if (result == -ERESTART)
        return false;
    call->result = libc_result(result);
    return true;
}

void socket_fetch_error(struct socket *socket)
{
    if (!socket->is_stream) {
        socket->error = sheaf_socket_error(socket->handle);
    } else if (!socket->error_fetched) {
        const struct socket_status status = stack_status(socket->handle);
        /* Linux reports a reset that follows the peer's FIN as a broken pipe. */
        const bool broke = status.error == -ECONNRESET && status.peer_ended && !status.writing_shut;
        socket->error = broke ? -EPIPE : status.error;
        socket->error_fetched = true;
    }
}

void socket_clear_error(struct socket *socket)
{
    /* The program knows of the failure now, so its exit need not report lost bytes. */
    if (socket->error && socket->is_stream)
        links_take_losses();
    socket->error = 0;
}

int socket_take_error(struct socket *socket)
{
    socket_status(socket);
    const int error = socket->error;
    socket_clear_error(socket);
    return error;
}

/* The events of received data and errors, for a socket with an urgent mark or unusual options. */
static unsigned poll_input(const struct socket *socket, const struct socket_status *status)
{
    unsigned events = error_queue_is_empty(socket) ? 0 : POLLERR;
    if (!socket->is_stream) {
        if ((events || socket->error) && socket_option(socket, OPTION_SELECT_ERRORS))
            events |= POLLPRI;
        return events | (status->readable ? READABLE : 0);
    }
    const size_t skipped =
        !socket_option(socket, OPTION_URGENT_INLINE) && urgent_is_at_mark(socket);
    if (status->readable > skipped && stack_is_readable(socket->handle))
        events |= READABLE;
    return events | (urgent_is_pending(socket) ? POLLPRI : 0);
}

static unsigned poll_socket(struct file *file, unsigned wanted)
{
    struct socket *socket = socket_of(file);
    const struct socket_status status = socket_status(socket);
    unsigned events = status.readable ? READABLE : 0;
    if (status.stage == STAGE_LISTENING)
        return events;
    if (status.may_have_mark || socket->options.changes_receiving)
        events = poll_input(socket, &status);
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
    if (status.stage == STAGE_CONNECTING || !(wanted & WRITABLE))
        return events;
    return events | (status.writing_shut || stack_is_writable(socket->handle) ? WRITABLE : 0);
}

static bool resets_at_close(const struct socket *socket)
{
    const struct linger *linger = &socket->options.values[OPTION_LINGER].linger;
    return linger->l_onoff && !linger->l_linger;
}

static bool has_unacknowledged_fin(const struct socket *socket)
{
    struct sheaf_tcp_info info = {.size = sizeof info};
    sheaf_tcp_info(socket->handle, &info);
    return strcmp(info.state, "FIN-WAIT-1") == 0 || strcmp(info.state, "CLOSING") == 0 ||
           strcmp(info.state, "LAST-ACK") == 0;
}

/* SO_LINGER: even a non-blocking socket waits, and a signal ends the wait. Unread data resets. */
static void linger(struct file *file)
{
    struct socket *socket = socket_of(file);
    const struct linger option = socket->options.values[OPTION_LINGER].linger;
    if (!socket->is_stream || !option.l_onoff || !option.l_linger)
        return;
    const struct socket_status status = stack_status(socket->handle);
    if (status.stage != STAGE_CONNECTED || status.readable)
        return;
    sheaf_shutdown(socket->handle);
    stack_shut_reading(socket->handle);
    const uint64_t end =
        option.l_linger < 0 ? NEVER : sheaf_now() + (uint64_t)option.l_linger * SECOND;
    /* No event reports the acknowledgement of a FIN. */
    uint64_t interval = LINGER_INTERVAL_MIN;
    while (process_stack && has_unacknowledged_fin(socket) && sheaf_now() < end) {
        const int result =
            wait_on(&file->wait_queue, MIN(end, sheaf_now() + interval), WAIT_INTERRUPTIBLE);
        if (result && result != -ETIMEDOUT)
            return;
        interval = MIN(2 * interval, LINGER_INTERVAL_MAX);
    }
}

static void destroy(struct file *file)
{
    struct socket *socket = socket_of(file);
    if (resets_at_close(socket))
        sheaf_abort(socket->handle);
    else
        sheaf_close(socket->handle);
    options_forget_arrivals(socket);
    free(socket->corked_datagram);
    free(socket);
}

static const struct file_operations operations = {
    .poll = poll_socket, .linger = linger, .destroy = destroy};

/* Returns the socket at this node of `open_files`, or NULL for another kind of file. */
static struct socket *socket_at(struct list_node *node)
{
    return file_at(node)->operations == &operations ? socket_of(file_at(node)) : NULL;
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

bool socket_resets_at_exit(const struct socket *socket)
{
    const struct socket_status status = stack_status(socket->handle);
    struct sheaf_tcp_info info = {.size = sizeof info};
    return socket->is_stream && status.stage == STAGE_CONNECTED && status.readable &&
           sheaf_tcp_info(socket->handle, &info) == 0 && !info.bytes_queued;
}

/* A stream stays open: closing one with unread data would throw away what it has to send. */
void sockets_abandon(void)
{
    for (struct list_node *node; (node = list_pop(&open_files));) {
        struct socket *socket = socket_at(node);
        file_unwatch_kernel(file_at(node));
        if (!socket)
            continue;
        sheaf_socket_watch(socket->handle, NULL, NULL);
        const bool resets = resets_at_close(socket) || socket_resets_at_exit(socket);
        cancel_reads(socket);
        if (resets)
            sheaf_abort(socket->handle);
        else if (stack_status(socket->handle).stage != STAGE_CONNECTED)
            sheaf_close(socket->handle);
    }
}

void sockets_withdraw_reads(void)
{
    LIST_EACH (node, &open_files) {
        if (socket_at(node))
            cancel_reads(socket_at(node));
    }
}

/* The threads and epoll sets that waited for them, and their descriptors, have stayed behind. */
void sockets_take_over(void)
{
    LIST_EACH (node, &open_files) {
        struct file *file = file_at(node);
        list_init(&file->wait_queue);
        file->references = 1;
        file->descriptors = 0;
        if (!socket_at(node)) {
            file_unwatch_kernel(file);
            list_remove(node);
        } else if (!list_is_linked(&file->holders.node)) {
            file_release(file);
        }
    }
}

void sockets_reset_abortive(void)
{
    LIST_EACH (node, &open_files) {
        struct socket *socket = socket_at(node);
        if (socket && resets_at_close(socket) &&
            stack_status(socket->handle).stage == STAGE_CONNECTED)
            socket_renew(socket);
    }
}

bool sockets_include(bool (*matches)(const struct socket *each, const struct socket *given),
                     const struct socket *given)
{
    LIST_EACH (node, &open_files) {
        if (socket_at(node) && matches(socket_at(node), given))
            return true;
    }
    return false;
}

void sockets_wake_senders(void)
{
    LIST_EACH (node, &open_files) {
        struct socket *socket = socket_at(node);
        if (socket && !socket->is_stream && !stack_is_writable(socket->handle))
            file_wake(&socket->file, WRITABLE | POLLWRBAND);
    }
}

static unsigned on_unusual_events(struct socket *socket, unsigned events)
{
    const int error = socket->is_stream ? stack_take_soft_error(socket->handle) : 0;
    if (error && !socket->is_relayed)
        socket->error = error;
    if (events & SOCKET_URGENT)
        sigio_send_urgent(socket);
    return events & SOCKET_SOFT_ERROR ? POLLERR | POLLPRI : POLLPRI;
}

static void on_socket_events(struct sheaf_socket *handle, unsigned events, void *context)
{
    struct socket *socket = context;
    unsigned changes = events & SHEAF_WRITABLE ? WRITABLE | POLLWRBAND : 0;
    if (events & SHEAF_READABLE)
        changes |=
            socket->is_stream && stack_status(handle).peer_ended ? ANY_CHANGE : READABLE | POLLPRI;
    if (events & (SOCKET_URGENT | SOCKET_SOFT_ERROR))
        changes |= on_unusual_events(socket, events);
    file_wake(&socket->file, events & (SHEAF_FAILED | SHEAF_FINISHED) ? ANY_CHANGE : changes);
}

struct socket *socket_new(struct sheaf_socket *handle, sa_family_t family, bool is_stream)
{
    struct socket *socket = calloc(1, sizeof *socket);
    if (!socket) {
        sheaf_abort(handle);
        return NULL;
    }
    file_init(&socket->file, &operations);
    list_init(&socket->reads);
    socket->handle = handle;
    socket->family = family;
    socket->is_stream = is_stream;
    sheaf_socket_watch(handle, on_socket_events, socket);
    return socket;
}

int socket_attach(struct socket *socket, int fd)
{
    return descriptor_attach(fd, DESCRIPTOR_SOCKET, &socket->file, epoll_adopt);
}

int socket_renew(struct socket *socket)
{
    struct sheaf_socket *handle = NULL;
    const int error =
        sheaf_socket_new(process_stack, socket->is_stream ? SHEAF_TCP : SHEAF_UDP, &handle);
    if (error)
        return error;
    sheaf_abort(socket->handle);
    socket->handle = handle;
    socket->error_fetched = false;
    options_forget_arrivals(socket);
    sheaf_socket_watch(handle, on_socket_events, socket);
    options_apply(socket);
    return 0;
}

void socket_wake_all(struct socket *socket)
{
    file_wake(&socket->file, ANY_CHANGE);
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
    const int result = wait_on(&socket->file.wait_queue, io_wait->deadline,
                               io_wait->deadline == NEVER ? WAIT_RESTARTABLE : WAIT_INTERRUPTIBLE);
    if (socket->file.is_returned && result != -EINTR)
        return -ERESTART;
    return result == -ETIMEDOUT ? -EAGAIN : result;
}

bool socket_should_try_kernel(struct socket *socket, bool has_own, bool force)
{
    if (socket->file.kernel_fd < 0 || (has_own && !socket->kernel_first))
        return false;
    return file_poll_kernel(&socket->file, force && !has_own) != 0;
}
