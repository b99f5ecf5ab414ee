#include "sockbuf/completion_queue.h"

#include <errno.h>

#include "sockbuf/socket.h"

#define IDLE_REQUESTS 1024
#define HANDLERS_PER_RUN 1024 /* so that handlers that feed themselves cannot starve the links */

static void run_work(struct delayed_work *work)
{
    list_remove(&work->node);
    work->run(work);
}

static void run_overdue_work(struct timer *timer)
{
    struct delayed_work_list *list = CONTAINER_OF(timer, struct delayed_work_list, timer);
    struct delayed_work *work = NULL;
    while ((work = LIST_FIRST_OF(&list->items, struct delayed_work, node)) &&
           work->since + list->timeout <= list->runtime->now)
        run_work(work);
    if (work)
        timer_arm(&list->runtime->timers, timer, work->since + list->timeout);
}

static void delayed_work_list_init(struct delayed_work_list *list, struct runtime *runtime,
                                   uint64_t timeout)
{
    *list = (struct delayed_work_list){.runtime = runtime, .timeout = timeout};
    list->timer.fire = run_overdue_work;
    list_init(&list->items);
}

void delayed_work_schedule(struct delayed_work_list *list, struct delayed_work *work)
{
    if (list_is_linked(&work->node))
        return;
    work->since = list->runtime->now;
    list_append(&list->items, &work->node);
    if (!timer_is_armed(&list->timer))
        timer_arm(&list->runtime->timers, &list->timer, work->since + list->timeout);
}

static void stop_if_idle(struct delayed_work_list *list)
{
    if (list_is_empty(&list->items))
        timer_cancel(&list->runtime->timers, &list->timer);
}

void completion_queue_stop_idle_timers(struct completion_queue *cq)
{
    stop_if_idle(&cq->copy_outs);
    stop_if_idle(&cq->partial_reads);
}

void completion_queue_init(struct completion_queue *cq, struct pool *pool)
{
    cq->pool = pool;
    slab_init(&cq->requests, &pool->runtime->memory, sizeof(struct request), IDLE_REQUESTS);
    list_init(&cq->completions);
    list_init(&cq->ready_sockets);
    list_init(&cq->pushed_reads);
    delayed_work_list_init(&cq->copy_outs, pool->runtime, RX_BORROW_TIMEOUT);
    delayed_work_list_init(&cq->partial_reads, pool->runtime, PARTIAL_READ_TIMEOUT);
}

void completion_queue_destroy(struct completion_queue *cq)
{
    timer_cancel(&cq->pool->runtime->timers, &cq->copy_outs.timer);
    timer_cancel(&cq->pool->runtime->timers, &cq->partial_reads.timer);
    slab_destroy(&cq->requests);
}

int request_new(struct completion_queue *cq, const void *buffer, size_t length,
                sheaf_completion_handler *handler, void *context, struct request **request)
{
    if (!buffer || !length || !handler)
        return -EINVAL;
    if (length > REQUEST_LENGTH_MAX)
        return -EMSGSIZE;
    *request = slab_get(&cq->requests);
    if (!*request)
        return -ENOMEM;
    **request = (struct request){
        .buffer = (uint8_t *)buffer, .length = length, .handler = handler, .context = context};
    return 0;
}

struct request *request_find(const struct list *requests, const void *buffer, const void *context)
{
    LIST_EACH (node, requests) {
        struct request *request = CONTAINER_OF(node, struct request, node);
        if (request->buffer == buffer && (!context || request->context == context))
            return request;
    }
    return NULL;
}

void request_complete(struct completion_queue *cq, struct request *request)
{
    cq->short_completions += request->result != (ptrdiff_t)request->length;
    list_remove(&request->node);
    list_append(&cq->completions, &request->node);
}

bool completion_queue_copy_out(struct completion_queue *cq)
{
    struct delayed_work *oldest = LIST_FIRST_OF(&cq->copy_outs.items, struct delayed_work, node);
    if (!oldest)
        return false;
    run_work(oldest);
    return !list_is_linked(&oldest->node);
}

void completion_queue_push_reads(struct completion_queue *cq, bool drained)
{
    const uint64_t now = cq->pool->runtime->now;
    struct delayed_work *work = NULL;
    while ((work = LIST_FIRST_OF(&cq->pushed_reads, struct delayed_work, node)) &&
           (drained || work->since + PUSH_TIMEOUT <= now))
        run_work(work);
}

unsigned completion_queue_run(struct completion_queue *cq)
{
    unsigned count = 0;
    completion_queue_finish_copies(cq);
    for (; count < HANDLERS_PER_RUN && completion_queue_has_work(cq); count++) {
        struct list_node *node = list_pop(&cq->completions);
        if (node) {
            const struct request done = *CONTAINER_OF(node, struct request, node);
            const unsigned flags = done.store.copied ? SHEAF_COPIED : 0;
            slab_put(&cq->requests, CONTAINER_OF(node, struct request, node));
            done.handler(&(struct sheaf_completion){.buffer = done.buffer,
                                                    .result = done.result,
                                                    .flags = flags},
                         done.context);
        } else {
            struct sheaf_socket *socket =
                CONTAINER_OF(list_pop(&cq->ready_sockets), struct sheaf_socket, ready_node);
            const unsigned events = socket->events;
            socket->events = 0;
            socket->handler(socket, events, socket->context);
        }
    }
    return count;
}
