#include "preload/aio/request.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/fd/log.h"
#include "preload/thread/drive.h"

/* What has become of the requests that one aio_cancel() has asked to end. */
struct cancellation {
    size_t pending;
    bool cancelled;
};

/*
 * It rises in the child of a fork and at exit. A request of an earlier generation counts as
 * cancelled, and its block is not written: that is the parent's, or may have been on main()'s
 * stack.
 */
static atomic_int block_generation;

/* A write outlives its socket's queue, and a sheaf-linger process needs its buffer. */
static struct list all_writes = {{&all_writes.ends, &all_writes.ends}};

static struct list withdrawn = {{&withdrawn.ends, &withdrawn.ends}};

/* Marks the block as ours and in progress. */
static void block_begin(struct aiocb *block)
{
    block->__policy = BLOCK_MARK;
    block->__abs_prio = block_generation;
    block->__return_value = -1;
    __atomic_store_n(&block->__error_code, EINPROGRESS, __ATOMIC_RELEASE);
}

/* Stores a count or a negated errno. The program may reuse or free the block from then on. */
static void block_end(struct aiocb *block, ssize_t result)
{
    block->__return_value = result < 0 ? -1 : result;
    __atomic_store_n(&block->__error_code, result < 0 ? (int)-result : 0, __ATOMIC_RELEASE);
}

static struct request *request_at(struct list_node *node)
{
    return CONTAINER_OF(node, struct request, node);
}

static void dequeue(struct request *request)
{
    if (!request->queue)
        return;
    request->queue->counts[request->writes]--;
    list_remove(&request->node);
    request->queue = NULL;
}

/* ---- Reporting ---- */

static void *run_function(void *copy)
{
    const struct sigevent event = *(struct sigevent *)copy;
    free(copy);
    event.sigev_notify_function(event.sigev_value);
    return NULL;
}

static int notify_by_thread(const struct sigevent *event)
{
    struct sigevent *copy = malloc(sizeof *copy);
    if (!copy)
        return -ENOMEM;
    *copy = *event;
    const int error = thread_start(event->sigev_notify_attributes, run_function, copy);
    if (error)
        free(copy);
    return error;
}

static int notify_by_signal(const struct sigevent *event)
{
    siginfo_t info = {.si_signo = event->sigev_signo, .si_code = SI_ASYNCIO};
    info.si_pid = getpid();
    info.si_uid = getuid();
    info.si_value = event->sigev_value;
    return REAL(syscall)(SYS_rt_sigqueueinfo, info.si_pid, info.si_signo, &info) ? -errno : 0;
}

/* Queues a signal or starts a thread. A zeroed event asks for signal 0. */
static void notify(const struct sigevent *event)
{
    int error = 0;
    if (event->sigev_notify == SIGEV_THREAD)
        error = notify_by_thread(event);
    else if (event->sigev_notify == SIGEV_SIGNAL && event->sigev_signo)
        error = notify_by_signal(event);
    if (error)
        log_error(error,
                  "the notification of a completed AIO request failed: %s; check its aio_sigevent, "
                  "and the limits on threads and pending signals",
                  strerror(-error));
}

void group_leave(struct request_group *group, bool failed)
{
    group->failed |= failed;
    if (--group->members > 0)
        return;
    notify(&group->event);
    wait_queue_wake(&group->wait_queue, 0);
    if (!group->has_caller)
        free(group);
}

static void report(struct request *request, ssize_t result)
{
    struct aiocb *block = request->block;
    request->block = NULL;
    if (!block || request->generation != block_generation)
        return;
    background_count_requests(-1);
    block_end(block, result);
    suspend_wake(block);
    notify(&request->event);
    if (request->group)
        group_leave(request->group, result < 0);
}

void request_end(struct request *request, ssize_t result)
{
    if (request->cancellation) {
        request->cancellation->pending--;
        request->cancellation->cancelled |= result == -ECANCELED;
    }
    dequeue(request);
    list_remove(&request->write_node);
    if (request->is_withdrawn && result == -ECANCELED) {
        request->is_withdrawn = false;
        list_append(&withdrawn, &request->node);
        return;
    }
    report(request, result);
    free(request);
}

/* ---- Queues ---- */

static void wake_queue(struct wait_entry *entry, unsigned events)
{
    (void)events;
    struct request_queue *queue = CONTAINER_OF(entry, struct request_queue, entry);
    if (!queue->socket->is_stream)
        transfer_datagrams(queue);
}

/* TCP writes go on. TCP reads are reported now, so that close() leaves none in progress. */
static void free_queue(struct wait_entry *entry)
{
    struct request_queue *queue = CONTAINER_OF(entry, struct request_queue, entry);
    for (size_t i = 0; i < DIRECTION_COUNT; i++) {
        LIST_EACH (node, &queue->requests[i]) {
            struct request *request = request_at(node);
            dequeue(request);
            if (!queue->socket->is_stream)
                request_end(request, -ECANCELED);
            else if (!request->writes)
                report(request, -ECANCELED);
        }
    }
    free(queue);
}

static struct request_queue *find_queue(struct file *file)
{
    LIST_EACH (node, &file->wait_queue) {
        if (wait_entry_at(node)->wake == wake_queue)
            return CONTAINER_OF(node, struct request_queue, entry.node);
    }
    return NULL;
}

static struct request_queue *find_or_add_queue(struct socket *socket)
{
    struct request_queue *queue = find_queue(&socket->file);
    if (queue || !(queue = calloc(1, sizeof *queue)))
        return queue;
    queue->entry = (struct wait_entry){.wake = wake_queue, .release = free_queue};
    queue->socket = socket;
    for (size_t i = 0; i < DIRECTION_COUNT; i++)
        list_init(&queue->requests[i]);
    list_append(&socket->file.wait_queue, &queue->entry.node);
    return queue;
}

/* ---- Starting ---- */

/* `queue` is NULL for a request that a thread will serve. */
static struct request *request_new(struct request_queue *queue, struct aiocb *block, bool writes,
                                   struct request_group *group)
{
    const bool has_room = !queue || queue->counts[writes] < REQUESTS_MAX;
    struct request *request = has_room ? malloc(sizeof *request) : NULL;
    if (!request)
        return NULL;
    *request = (struct request){.queue = queue,
                                .block = block,
                                .group = group,
                                .event = block->aio_sigevent,
                                .bytes = {(void *)block->aio_buf, block->aio_nbytes},
                                .fd = block->aio_fildes,
                                .generation = block_generation,
                                .writes = writes};
    if (queue) {
        list_append(&queue->requests[writes], &request->node);
        queue->counts[writes]++;
    }
    if (queue && writes)
        list_append(&all_writes, &request->write_node);
    background_count_requests(1);
    if (group)
        group->members++;
    return request;
}

/* As in glibc, only a wrong priority and a lack of room fail the call. `socket` may be NULL. */
static int start(struct socket *socket, struct aiocb *block, int opcode,
                 struct request_group *group)
{
    if (block->aio_reqprio < 0 || block->aio_reqprio > AIO_PRIO_DELTA_MAX)
        return -EINVAL;
    struct request_queue *queue = socket ? find_or_add_queue(socket) : NULL;
    struct request *request =
        queue || !socket ? request_new(queue, block, opcode == LIO_WRITE, group) : NULL;
    if (!request)
        return -EAGAIN;
    block_begin(block);
    if (opcode != LIO_READ && opcode != LIO_WRITE) {
        request_end(request, -EINVAL);
    } else if (!request->bytes.iov_base && request->bytes.iov_len) {
        request_end(request, -EFAULT);
    } else if (!queue) {
        threaded_add(request);
    } else if (!queue->socket->is_stream) {
        transfer_datagrams(queue);
    } else if (transfer_post(request) < 0) {
        request->event.sigev_notify = SIGEV_NONE;
        request_end(request, -EAGAIN);
        return -EAGAIN;
    }
    return 0;
}

/* A shared stream is left to glibc, unless earlier requests on it are still ours. */
static bool needs_thread(int fd)
{
    return descriptor_kind(fd) == DESCRIPTOR_SHARED_DATAGRAM ||
           (descriptor_is_shared(fd) && RUN_INSIDE(threaded_has(fd)));
}

static int start_if_ours(struct aiocb *block, int opcode, struct request_group *group)
{
    RETURN_IF_SOCKET(int, block->aio_fildes, CALL_PLAIN, start(socket, block, opcode, group));
    if (needs_thread(block->aio_fildes))
        return (int)libc_result(RUN_INSIDE(start(NULL, block, opcode, group)));
    return REQUEST_NOT_OURS;
}

int request_start(struct aiocb *block, int opcode, struct request_group *group)
{
    const int result = start_if_ours(block, opcode, group);
    if (result == -1) {
        block_begin(block);
        block_end(block, -errno);
    }
    return result;
}

EXPORT int aio_read(struct aiocb *block)
{
    const int result = request_start(block, LIO_READ, NULL);
    return result == REQUEST_NOT_OURS ? REAL(aio_read)(block) : result;
}

EXPORT int aio_write(struct aiocb *block)
{
    const int result = request_start(block, LIO_WRITE, NULL);
    return result == REQUEST_NOT_OURS ? REAL(aio_write)(block) : result;
}

EXPORT int aio_error(const struct aiocb *block)
{
    if (!block_is_ours(block))
        return REAL(aio_error)(block);
    const int error = __atomic_load_n(&block->__error_code, __ATOMIC_ACQUIRE);
    return error == EINPROGRESS && block->__abs_prio != block_generation ? ECANCELED : error;
}

/* ---- Cancelling ---- */

/* Returns false if the request must go on. A read that holds data ends too, and reports that data.
 */
static bool cancel_request(struct request *request, struct cancellation *cancellation)
{
    const struct socket *socket = request->queue->socket;
    if (socket->is_stream &&
        (request->copied || stack_cancel(socket->handle, request->bytes.iov_base, request) < 0))
        return false;
    request->cancellation = cancellation;
    if (cancellation)
        cancellation->pending++;
    if (!socket->is_stream)
        request_end(request, -ECANCELED);
    return true;
}

static int cancel(struct socket *socket, int fd, const struct aiocb *block)
{
    if (block && block->aio_fildes != fd)
        return -EINVAL;
    drive_stack();
    struct request_queue *queue = find_queue(&socket->file);
    struct cancellation cancellation = {0};
    bool some_go_on = false;
    for (size_t i = 0; queue && i < DIRECTION_COUNT; i++) {
        LIST_EACH (node, &queue->requests[i]) {
            struct request *request = request_at(node);
            if (block ? request->block == block : request->fd == fd)
                some_go_on |= !cancel_request(request, &cancellation);
        }
    }
    while (cancellation.pending)
        drive_stack();
    if (some_go_on)
        return AIO_NOTCANCELED;
    return cancellation.cancelled ? AIO_CANCELED : AIO_ALLDONE;
}

EXPORT int aio_cancel(int fd, struct aiocb *block)
{
    RETURN_IF_SOCKET(int, fd, CALL_PLAIN, cancel(socket, fd, block));
    return needs_thread(fd) ? RUN_INSIDE(threaded_cancel(fd, block)) : REAL(aio_cancel)(fd, block);
}

EXPORT_ALIAS(aio_read64, aio_read);
EXPORT_ALIAS(aio_write64, aio_write);
EXPORT_ALIAS(aio_error64, aio_error);
EXPORT_ALIAS(aio_cancel64, aio_cancel);

/* ---- All requests ---- */

void requests_abandon(void)
{
    block_generation++;
    LIST_EACH (each, &open_files) {
        struct request_queue *queue = find_queue(file_at(each));
        if (!queue)
            continue;
        LIST_EACH (node, &queue->requests[DIRECTION_READ])
            cancel_request(request_at(node), NULL);
        list_remove(&queue->entry.node);
        free_queue(&queue->entry);
    }
}

void requests_withdraw(void)
{
    LIST_EACH (each, &open_files) {
        struct request_queue *queue = find_queue(file_at(each));
        for (size_t i = 0; queue && i < (queue->socket->is_stream ? 1 : DIRECTION_COUNT); i++) {
            LIST_EACH (node, &queue->requests[i]) {
                request_at(node)->is_withdrawn = true;
                cancel_request(request_at(node), NULL);
            }
            while (queue->counts[i])
                drive_stack();
        }
    }
}

void requests_resume(bool has_moved)
{
    for (struct list_node *node; has_moved && (node = list_pop(&all_writes));) {
        struct request *request = CONTAINER_OF(node, struct request, write_node);
        request_end(request, (ssize_t)request->bytes.iov_len);
    }
    for (struct list_node *node; (node = list_pop(&withdrawn));)
        threaded_add(request_at(node));
}

void requests_each_buffer(void (*visit)(const void *start, size_t length))
{
    LIST_EACH (node, &all_writes) {
        const struct request *request = CONTAINER_OF(node, struct request, write_node);
        visit(request->bytes.iov_base, request->bytes.iov_len);
    }
}

void requests_after_fork(void)
{
    block_generation++;
    list_init(&all_writes);
    threaded_forget();
    suspend_forget_waiters();
}
