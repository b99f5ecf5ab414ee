#include "sockbuf/send_queue.h"

#include <errno.h>

/* One queue's pending writes, in order. It outlives the queue while a link refers to a write. */
struct write_list {
    struct completion_queue *cq;
    struct list writes;
    size_t count;
    bool abandoned;
};

struct cursor send_queue_next(const struct send_queue *queue)
{
    if (!queue->sent)
        return chain_start(&queue->chain);
    struct cursor next = queue->next;
    cursor_advance(&next, 0);
    return next;
}

static void complete_write(struct request *write)
{
    write->pending->count--;
    request_complete(write->pending->cq, write);
}

static void complete_released_writes(struct write_list *pending)
{
    LIST_EACH (node, &pending->writes) {
        struct request *write = CONTAINER_OF(node, struct request, node);
        if (write->store.references)
            return;
        complete_write(write);
    }
    if (pending->abandoned)
        memory_release(&pending->cq->pool->runtime->memory, pending, sizeof *pending);
}

static void release_write(struct store *store)
{
    complete_released_writes(CONTAINER_OF(store, struct request, store)->pending);
}

int send_queue_post(struct completion_queue *cq, struct send_queue *queue, const void *buffer,
                    size_t length, sheaf_completion_handler *handler, void *context)
{
    if (!queue->pending) {
        queue->pending = memory_allocate(&cq->pool->runtime->memory, sizeof *queue->pending);
        if (!queue->pending)
            return -ENOMEM;
        queue->pending->cq = cq;
        list_init(&queue->pending->writes);
    }
    if (queue->pending->count >= REQUESTS_MAX || length > SIZE_MAX - queue->chain.length)
        return -ENOBUFS;
    struct request *write = NULL;
    const int error = request_new(cq, buffer, length, handler, context, &write);
    if (error)
        return error;
    store_init(&write->store, STORE_CALLER, write->buffer, length, release_write);
    if (!chain_attach(cq->pool, &queue->chain, &write->store, write->buffer, length)) {
        slab_put(&cq->requests, write);
        return -ENOMEM;
    }
    write->result = (ptrdiff_t)length;
    write->pending = queue->pending;
    write->pending->count++;
    list_append(&write->pending->writes, &write->node);
    store_put(&write->store);
    return 0;
}

/* Takes the write's one buffer out of the chain, unless any of it was sent. */
static struct buf *unlink_unsent(struct send_queue *queue, const struct request *write)
{
    struct buf *previous = NULL;
    struct buf *buf = queue->chain.head;
    size_t offset = 0;
    for (; buf && buf->store != &write->store; previous = buf, buf = buf->next)
        offset += buf->length;
    if (!buf || offset < queue->sent || buf->length < write->length)
        return NULL;
    *(previous ? &previous->next : &queue->chain.head) = buf->next;
    if (queue->chain.tail == buf)
        queue->chain.tail = previous;
    if (previous && offset == queue->sent)
        queue->next = (struct cursor){previous, previous->data + previous->length};
    queue->chain.length -= buf->length;
    buf->next = NULL;
    return buf;
}

int send_queue_cancel(struct completion_queue *cq, struct send_queue *queue, const void *buffer,
                      const void *context)
{
    struct request *write =
        queue->pending ? request_find(&queue->pending->writes, buffer, context) : NULL;
    if (!write)
        return -ENOENT;
    struct buf *buf = unlink_unsent(queue, write);
    if (!buf)
        return -EBUSY;
    write->result = -ECANCELED;
    complete_write(write);
    chain_clear(cq->pool, &(struct chain){buf, buf, buf->length});
    return 0;
}

void send_queue_discard(struct completion_queue *cq, struct send_queue *queue, int error)
{
    for (const struct buf *buf = queue->chain.head; buf; buf = buf->next) {
        if (buf->store->kind == STORE_CALLER)
            CONTAINER_OF(buf->store, struct request, store)->result = error;
    }
    chain_clear(cq->pool, &queue->chain);
    if (queue->pending) {
        queue->pending->abandoned = true;
        complete_released_writes(queue->pending);
    }
    *queue = (struct send_queue){0};
}

const char *send_queue_audit(const struct send_queue *queue)
{
    const char *fault = chain_audit(&queue->chain);
    if (fault)
        return fault;
    if (queue->sent > queue->chain.length)
        return "the send queue sent more than it holds";
    struct cursor expected = chain_start(&queue->chain);
    if (queue->sent)
        cursor_advance(&expected, queue->sent);
    const struct cursor next = send_queue_next(queue);
    if (next.buf != expected.buf || next.at != expected.at)
        return "the send queue's cursor is misplaced";
    return NULL;
}
