#include "sockbuf/receive_queue.h"

#include <errno.h>
#include <limits.h>

#include "buf/copy_out.h"

static struct pool *pool_of(const struct receive_queue *queue)
{
    return queue->socket->cq->pool;
}

static struct request *first_read(const struct receive_queue *queue)
{
    return LIST_FIRST_OF(&queue->reads, struct request, node);
}

/* A read that holds data reports it; an empty one gets `empty_result`. */
static void complete_read(struct receive_queue *queue, struct request *read, int empty_result)
{
    if (read->result) {
        list_remove(&queue->work.node);
        queue->pushed = queue->pushed && receive_queue_length(queue) > 0;
    } else {
        read->result = empty_result;
    }
    queue->read_count--;
    request_complete(queue->socket->cq, read);
}

static struct request *next_read(const struct receive_queue *queue, const struct request *read)
{
    return list_container(list_next(&queue->reads, &read->node), offsetof(struct request, node));
}

/* Reads further back only wait, so any number of them costs no more wiring than two. */
static void arm_reads(struct receive_queue *queue)
{
    struct request *read = first_read(queue);
    for (size_t i = 0; read && i < ARMED_READS_MAX; i++, read = next_read(queue, read)) {
        if (!read->armed)
            socket_wire(queue->socket, read->buffer, read->length, true);
        read->armed = true;
    }
}

static void retire_read(struct receive_queue *queue, struct request *read, int empty_result)
{
    complete_read(queue, read, empty_result);
    arm_reads(queue);
}

static void complete_all_reads(struct receive_queue *queue, int empty_result)
{
    while (queue->read_count)
        complete_read(queue, first_read(queue), empty_result);
}

/* Schedules the delayed work that the queue now needs, after bytes were added or removed. */
static void schedule_work(struct receive_queue *queue)
{
    struct completion_queue *cq = queue->socket->cq;
    const struct request *read = first_read(queue);
    if (queue->borrowed.length) {
        delayed_work_schedule(&cq->copy_outs, &queue->work);
    } else if (!read || !read->result) {
        list_remove(&queue->work.node);
        queue->pushed = queue->pushed && queue->owned.length > 0;
    } else if (queue->pushed) {
        if (!list_is_linked(&queue->work.node))
            queue->work.since = cq->pool->runtime->now;
        list_remove(&queue->work.node);
        list_append(&cq->pushed_reads, &queue->work.node);
    } else {
        delayed_work_schedule(&cq->partial_reads, &queue->work);
    }
}

static void run_work(struct delayed_work *work)
{
    struct receive_queue *queue = CONTAINER_OF(work, struct receive_queue, work);
    if (queue->read_count)
        retire_read(queue, first_read(queue), 0);
    else
        chain_copy_out_to(pool_of(queue), &queue->owned, &queue->borrowed);
    schedule_work(queue);
}

void receive_queue_init(struct receive_queue *queue, struct sheaf_socket *socket)
{
    *queue = (struct receive_queue){.socket = socket, .work.run = run_work};
    list_init(&queue->reads);
}

/* Hands the application up to `length` bytes of `from`: copied, unless `to` is NULL. */
static size_t take(struct pool *pool, struct chain *from, enum copy_reason reason, uint8_t *to,
                   size_t length)
{
    length = MIN(length, from->length);
    if (!length)
        return 0;
    if (to)
        chain_read(pool, from, reason, to, length);
    chain_trim_front(pool, from, length);
    pool->runtime->counters.events[EVENT_BYTES_RECEIVED] += length;
    return length;
}

/* What a posted read takes from a peer's memory is placed, even if its frame came first. */
static size_t take_queued(struct receive_queue *queue, uint8_t *to, size_t length, bool is_posted)
{
    struct pool *pool = pool_of(queue);
    const struct buf *borrowed = queue->borrowed.head;
    const enum copy_reason reason =
        is_posted && borrowed && borrowed->store->kind == STORE_PEER ? COPY_PLACE : COPY_RECEIVE;
    size_t taken = take(pool, &queue->owned, COPY_RECEIVE, to, length);
    taken += take(pool, &queue->borrowed, reason, to ? to + taken : NULL, length - taken);
    if (!queue->borrowed.length)
        list_remove(&queue->work.node);
    return taken;
}

static void place(struct receive_queue *queue, struct chain *data, enum copy_reason reason)
{
    while (data->length && queue->read_count) {
        struct completion_queue *cq = queue->socket->cq;
        struct request *read = first_read(queue);
        uint8_t *to = read->buffer + read->result;
        size_t length = MIN(data->length, read->length - (size_t)read->result);
        struct store *store = data->head->store;
        if (store->kind == STORE_TRANSIENT && data->head->data == to) {
            /* The link has put the first buffer where it belongs. */
            length = MIN(data->head->length, length);
            store->filled += length;
            cq->pool->runtime->counters.events[EVENT_BYTES_LANDED] += length;
            to = NULL;
        } else if (store->kind == STORE_PEER && reason == COPY_PLACE) {
            deferred_copies_add(cq->pool, &cq->deferred, data, to, length);
            to = NULL;
        }
        read->result += (ptrdiff_t)take(cq->pool, data, reason, to, length);
        if ((size_t)read->result == read->length)
            retire_read(queue, read, 0);
    }
}

void receive_queue_append(struct receive_queue *queue, struct chain *data, bool push,
                          enum copy_reason reason)
{
    place(queue, data, reason);
    if (data->length) {
        if (chain_is_transient(data))
            chain_copy_out_to(pool_of(queue),
                              queue->borrowed.length ? &queue->borrowed : &queue->owned, data);
        else
            chain_join(&queue->borrowed, data);
        if (receive_queue_length(queue))
            socket_notify(queue->socket, SHEAF_READABLE);
    }
    queue->pushed = queue->pushed || push;
    schedule_work(queue);
}

size_t receive_queue_spaces(const struct receive_queue *queue, size_t limit,
                            struct dma_segment spaces[ARMED_READS_MAX])
{
    size_t count = 0;
    for (const struct request *read = first_read(queue); read && limit && count < ARMED_READS_MAX;
         read = next_read(queue, read)) {
        spaces[count].data = read->buffer + read->result;
        spaces[count].length = MIN(read->length - (size_t)read->result, limit);
        limit -= spaces[count++].length;
    }
    /* If the reads overlap, a frame could overwrite itself, or what the first read holds. */
    const struct request *first = first_read(queue);
    const bool overlap = count > 1 &&
                         (uintptr_t)first->buffer < (uintptr_t)spaces[1].data + spaces[1].length &&
                         (uintptr_t)spaces[1].data < (uintptr_t)first->buffer + first->length;
    return overlap ? 1 : count;
}

void receive_queue_end(struct receive_queue *queue, int result)
{
    if (queue->ended)
        return;
    queue->ended = true;
    queue->end_result = (int16_t)result;
    complete_all_reads(queue, result);
    socket_notify(queue->socket, SHEAF_READABLE);
}

void receive_queue_shut(struct receive_queue *queue)
{
    queue->shut = true;
    complete_all_reads(queue, 0);
    socket_notify(queue->socket, SHEAF_READABLE);
}

void receive_queue_interrupt(struct receive_queue *queue)
{
    complete_all_reads(queue, -EINTR);
}

void receive_queue_truncate(struct receive_queue *queue, size_t length)
{
    chain_truncate(pool_of(queue), &queue->owned, length);
    chain_truncate(pool_of(queue), &queue->borrowed, length - queue->owned.length);
    schedule_work(queue);
}

void receive_queue_collapse(struct receive_queue *queue)
{
    chain_copy_out_to(pool_of(queue), &queue->owned, &queue->borrowed);
    chain_compact(pool_of(queue), &queue->owned);
    schedule_work(queue);
}

void receive_queue_discard(struct receive_queue *queue)
{
    complete_all_reads(queue, -ECANCELED);
    chain_clear(pool_of(queue), &queue->owned);
    chain_clear(pool_of(queue), &queue->borrowed);
    list_remove(&queue->work.node);
}

static int empty_result(const struct receive_queue *queue)
{
    return queue->ended || queue->shut ? queue->end_result : -EAGAIN;
}

ptrdiff_t receive_queue_read(struct receive_queue *queue, void *to, size_t length)
{
    if (!to || !length)
        return -EINVAL;
    if (!receive_queue_length(queue))
        return empty_result(queue);
    const size_t taken = take_queued(queue, to, length, false);
    schedule_work(queue);
    return (ptrdiff_t)taken;
}

static size_t fill_spans(const struct chain *chain, struct sheaf_span *spans, size_t count)
{
    size_t used = 0;
    for (const struct buf *buf = chain->head; buf && used < count; buf = buf->next)
        spans[used++] = (struct sheaf_span){buf->data, buf->length};
    return used;
}

int receive_queue_peek(const struct receive_queue *queue, struct sheaf_span *spans, size_t count)
{
    if (!spans || !count)
        return -EINVAL;
    if (!receive_queue_length(queue))
        return empty_result(queue);
    count = MIN(count, (size_t)INT_MAX);
    const size_t used = fill_spans(&queue->owned, spans, count);
    return (int)(used + fill_spans(&queue->borrowed, spans + used, count - used));
}

size_t receive_queue_copy(const struct receive_queue *queue, size_t offset, void *to, size_t length)
{
    struct pool *pool = pool_of(queue);
    const size_t older = chain_read_at(pool, &queue->owned, offset, COPY_RECEIVE, to, length);
    return older + chain_read_at(pool, &queue->borrowed, offset - MIN(offset, queue->owned.length),
                                 COPY_RECEIVE, (uint8_t *)to + older, length - older);
}

int receive_queue_consume(struct receive_queue *queue, size_t length)
{
    if (length > receive_queue_length(queue))
        return -EINVAL;
    if (length) {
        take_queued(queue, NULL, length, false);
        schedule_work(queue);
    }
    return 0;
}

int receive_queue_post(struct receive_queue *queue, void *buffer, size_t length,
                       sheaf_completion_handler *handler, void *context)
{
    if (queue->read_count >= REQUESTS_MAX)
        return -ENOBUFS;
    struct request *read = NULL;
    const int error = request_new(queue->socket->cq, buffer, length, handler, context, &read);
    if (error)
        return error;
    if (receive_queue_length(queue))
        read->result = (ptrdiff_t)take_queued(queue, read->buffer, length, true);
    const bool filled_some = read->result > 0;
    if ((size_t)read->result == length || queue->ended || queue->shut) {
        read->result = filled_some ? read->result : queue->end_result;
        request_complete(queue->socket->cq, read);
    } else {
        list_append(&queue->reads, &read->node);
        queue->read_count++;
        arm_reads(queue);
    }
    if (filled_some)
        schedule_work(queue);
    return 0;
}

int receive_queue_cancel(struct receive_queue *queue, const void *buffer, const void *context)
{
    struct request *read = request_find(&queue->reads, buffer, context);
    if (read)
        retire_read(queue, read, -ECANCELED);
    return read ? 0 : -ENOENT;
}

const char *receive_queue_audit(const struct receive_queue *queue)
{
    const struct request *read = first_read(queue);
    const bool needs_work = queue->borrowed.length || (read && read->result);
    if (read && (receive_queue_length(queue) || queue->ended))
        return "a read waits although it could be served";
    if (needs_work != list_is_linked(&queue->work.node))
        return "the receive queue's delayed work does not match its contents";
    for (const struct buf *buf = queue->owned.head; buf; buf = buf->next) {
        if (store_is_borrowed(buf->store))
            return "owned data is borrowed";
    }
    const char *fault = chain_audit(&queue->owned);
    return fault ? fault : chain_audit(&queue->borrowed);
}
