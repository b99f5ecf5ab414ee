/* Queues completions, events and deferred work, and runs them in order. */
#include "sockbuf/completion_queue.h"

#include <errno.h>

#include "sockbuf/socket.h"

#define IDLE_REQUESTS 1024
#define HANDLERS_PER_RUN 1024 /* so that handlers that feed themselves cannot starve the links */

static struct delayed_work *first_work(const struct list *list)
{
    struct list_node *node = list_first(list);
    return node ? CONTAINER_OF(node, struct delayed_work, node) : NULL;
}

static void run_work(struct delayed_work *delayed_work)
{
    list_remove(&delayed_work->node);
    delayed_work->run(delayed_work);
}

static void run_overdue_work(struct timer *timer)
{
    struct delayed_work_list *list = CONTAINER_OF(timer, struct delayed_work_list, timer);
    struct delayed_work *delayed_work = NULL;
    while ((delayed_work = first_work(&list->items)) &&
           delayed_work->since + list->timeout <= list->runtime->now)
        run_work(delayed_work);
    if (delayed_work)
        timer_arm(&list->runtime->timers, timer, delayed_work->since + list->timeout);
}

static void delayed_work_list_init(struct delayed_work_list *list, struct runtime *runtime,
                                   uint64_t timeout)
{
    *list = (struct delayed_work_list){.runtime = runtime, .timeout = timeout};
    list->timer.fire = run_overdue_work;
    list_init(&list->items);
}

void delayed_work_schedule(struct delayed_work_list *list, struct delayed_work *delayed_work)
{
    if (list_is_linked(&delayed_work->node))
        return;
    delayed_work->since = list->runtime->now;
    list_append(&list->items, &delayed_work->node);
    if (!timer_is_armed(&list->timer))
        timer_arm(&list->runtime->timers, &list->timer, delayed_work->since + list->timeout);
}

void completion_queue_init(struct completion_queue *completion_queue, struct pool *pool)
{
    completion_queue->pool = pool;
    slab_init(&completion_queue->requests, &pool->runtime->memory, sizeof(struct request),
              IDLE_REQUESTS);
    list_init(&completion_queue->completions);
    list_init(&completion_queue->ready_sockets);
    list_init(&completion_queue->pushed_reads);
    delayed_work_list_init(&completion_queue->loans, pool->runtime, RX_BORROW_TIMEOUT);
    delayed_work_list_init(&completion_queue->partial_reads, pool->runtime, PARTIAL_READ_TIMEOUT);
}

void completion_queue_destroy(struct completion_queue *completion_queue)
{
    timer_cancel(&completion_queue->pool->runtime->timers, &completion_queue->loans.timer);
    timer_cancel(&completion_queue->pool->runtime->timers, &completion_queue->partial_reads.timer);
    slab_destroy(&completion_queue->requests);
}

int request_new(struct completion_queue *completion_queue, const void *buffer, size_t length,
                sheaf_completion_handler *handler, void *context, struct request **request)
{
    if (!buffer || !length || !handler)
        return -EINVAL;
    if (length > REQUEST_LENGTH_MAX)
        return -EMSGSIZE;
    *request = slab_get(&completion_queue->requests);
    if (!*request)
        return -ENOMEM;
    **request = (struct request){
        .buffer = (uint8_t *)buffer, .length = length, .handler = handler, .context = context};
    return 0;
}

void request_complete(struct completion_queue *completion_queue, struct request *request)
{
    completion_queue->short_completions += request->result != (ptrdiff_t)request->length;
    list_remove(&request->node);
    list_append(&completion_queue->completions, &request->node);
}

bool completion_queue_copy_out(struct completion_queue *completion_queue)
{
    struct delayed_work *oldest = first_work(&completion_queue->loans.items);
    if (!oldest)
        return false;
    run_work(oldest);
    return !list_is_linked(&oldest->node);
}

void completion_queue_push_reads(struct completion_queue *completion_queue, bool drained)
{
    const uint64_t now = completion_queue->pool->runtime->now;
    struct delayed_work *delayed_work = NULL;
    while ((delayed_work = first_work(&completion_queue->pushed_reads)) &&
           (drained || delayed_work->since + PUSH_TIMEOUT <= now))
        run_work(delayed_work);
}

static void run_completion(struct completion_queue *completion_queue, struct request *request)
{
    const struct request done = *request;
    const struct sheaf_completion completion = {.buffer = done.buffer,
                                                .result = done.result,
                                                .flags = done.store.copied ? SHEAF_COPIED : 0};
    slab_put(&completion_queue->requests, request);
    done.handler(&completion, done.context);
}

static void report_events(struct sheaf_socket *socket)
{
    const unsigned events = socket->events;
    socket->events = 0;
    socket->handler(socket, events, socket->context);
}

unsigned completion_queue_run(struct completion_queue *completion_queue)
{
    unsigned count = 0;
    completion_queue_finish_copies(completion_queue);
    for (; count < HANDLERS_PER_RUN && completion_queue_has_work(completion_queue); count++) {
        struct list_node *done = list_pop(&completion_queue->completions);
        if (done)
            run_completion(completion_queue, CONTAINER_OF(done, struct request, node));
        else
            report_events(CONTAINER_OF(list_pop(&completion_queue->ready_sockets),
                                       struct sheaf_socket, ready_node));
    }
    return count;
}
