#include "buf/copy_out.h"

#include "buf/cluster.h"

#define COMPACT_CLUSTER_MAX (2 * CLUSTER_MIN)

/* The longer the wait, the less unused space the payload may hold on to. */
enum wait {
    WAIT_AS_PACKET,
    WAIT_IN_QUEUE,
    WAIT_LONG,
};

static bool must_copy(const struct buf *buf, enum wait wait)
{
    const struct store *store = buf->store;
    const size_t size = store->size;
    if (store_is_borrowed(store))
        return true;
    if (wait == WAIT_AS_PACKET) /* copying frees nothing that a send queue holds too */
        return store->kind == STORE_CLUSTER && store->references == 1 && size > CLUSTER_MIN &&
               buf->length < size / 4;
    if (wait == WAIT_IN_QUEUE)
        return store->kind != STORE_CLUSTER || buf->length < size / 2;
    return size > COMPACT_CLUSTER_MAX && buf->length < size - size / 4;
}

/* The cluster for the leading bytes that must be copied. Only the smallest is left half empty. */
static size_t fitting_size(const struct chain *chain, enum wait wait)
{
    const size_t largest = wait == WAIT_LONG ? COMPACT_CLUSTER_MAX : CLUSTER_MAX;
    size_t length = 0;
    for (const struct buf *buf = chain->head; buf && length < largest && must_copy(buf, wait);
         buf = buf->next)
        length += buf->length;
    const unsigned size_class = cluster_class(MIN(length, largest));
    const bool is_too_large = size_class > 0 && length <= cluster_size(size_class) / 2;
    return cluster_size(is_too_large ? size_class - 1 : size_class);
}

/* Copies some of the first buffer of `from`, and returns how much: 0 without memory. */
static size_t copy_first(struct pool *pool, struct chain *to, const struct chain *from,
                         enum wait wait)
{
    const struct buf *buf = from->head;
    if (wait == WAIT_IN_QUEUE) /* more will follow, for which a write leaves room */
        return chain_write(pool, to, NULL, COPY_KEEP, buf->data, buf->length);
    const size_t copied =
        chain_fill_last_cluster(pool, to, NULL, COPY_KEEP, buf->data, buf->length);
    return copied ? copied
                  : chain_add_cluster(pool, to, NULL, fitting_size(from, wait), COPY_KEEP,
                                      buf->data, buf->length);
}

static void move_first(struct chain *to, struct chain *from)
{
    struct buf *buf = from->head;
    *from = (struct chain){buf->next, buf->next ? from->tail : NULL, from->length - buf->length};
    buf->next = NULL;
    chain_join(to, &(struct chain){buf, buf, buf->length});
}

/* Moves `from` to the end of `to`. Returns false at the first buffer that it has no memory for. */
static bool move(struct pool *pool, struct chain *to, struct chain *from, enum wait wait)
{
    while (from->head) {
        if (!must_copy(from->head, wait)) {
            move_first(to, from);
            continue;
        }
        const size_t copied = copy_first(pool, to, from, wait);
        if (!copied)
            return false;
        chain_trim_front(pool, from, copied);
    }
    return true;
}

static bool move_in_place(struct pool *pool, struct chain *chain, enum wait wait)
{
    struct chain moved = {0};
    bool is_all_ours = true;
    while (!move(pool, &moved, chain, wait)) {
        is_all_ours = is_all_ours && !store_is_borrowed(chain->head->store);
        move_first(&moved, chain);
    }
    *chain = moved;
    return is_all_ours;
}

bool chain_copy_out(struct pool *pool, struct chain *chain)
{
    return move_in_place(pool, chain, WAIT_AS_PACKET);
}

void chain_compact(struct pool *pool, struct chain *chain)
{
    move_in_place(pool, chain, WAIT_LONG);
}

size_t chain_copy_out_to(struct pool *pool, struct chain *owned, struct chain *borrowed)
{
    const struct buf *old_tail = owned->tail;
    size_t gained = 0;
    move(pool, owned, borrowed, WAIT_IN_QUEUE);
    for (const struct buf *buf = old_tail ? old_tail->next : owned->head; buf; buf = buf->next)
        gained += sizeof *buf + sizeof *buf->store + buf->store->size;
    return gained;
}

void deferred_copies_add(struct pool *pool, struct deferred_copies *deferred,
                         const struct chain *chain, uint8_t *to, size_t length)
{
    for (const struct buf *buf = chain->head; length; buf = buf->next) {
        const size_t size = MIN(length, buf->length);
        if (size < DEFERRED_COPY_MIN || buf->store->kind != STORE_PEER) {
            copy_payload(pool, COPY_PLACE, to, buf->data, size);
        } else {
            if (deferred->count == DEFERRED_COPIES_MAX)
                deferred_copies_finish(pool, deferred);
            store_get(buf->store);
            deferred->copies[deferred->count++] =
                (struct deferred_copy){buf->store, buf->data, to, size};
        }
        to += size;
        length -= size;
    }
}

/* Copies that follow each other in both places are made as one. */
void deferred_copies_finish(struct pool *pool, struct deferred_copies *deferred)
{
    const struct deferred_copy *end = deferred->copies + deferred->count;
    for (const struct deferred_copy *next = deferred->copies; next < end;) {
        const struct deferred_copy *first = next;
        size_t length = 0;
        for (; next < end && next->from == first->from + length && next->to == first->to + length;
             next++)
            length += next->length;
        copy_payload(pool, COPY_PLACE, first->to, first->from, length);
    }
    for (size_t i = 0; i < deferred->count; i++)
        store_put(deferred->copies[i].store);
    deferred->count = 0;
}
