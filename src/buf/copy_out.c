/* Notes copies, and later makes them, as one where they follow each other. */
#include "buf/copy_out.h"

void deferred_copies_add(struct pool *pool, struct deferred_copies *late, const struct chain *chain,
                         uint8_t *to, size_t length)
{
    for (const struct buf *buf = chain->head; length; buf = buf->next) {
        const size_t size = MIN(length, buf->length);
        if (size < DEFERRED_COPY_MIN || buf->store->kind != STORE_PEER) {
            copy_payload(pool, COPY_PLACE, to, buf->data, size);
        } else {
            if (late->count == DEFERRED_COPIES_MAX)
                deferred_copies_finish(pool, late);
            store_get(buf->store);
            late->copies[late->count++] = (struct deferred_copy){buf->store, buf->data, to, size};
        }
        to += size;
        length -= size;
    }
}

void deferred_copies_finish(struct pool *pool, struct deferred_copies *late)
{
    const struct deferred_copy *end = late->copies + late->count;
    for (const struct deferred_copy *next = late->copies; next < end;) {
        const struct deferred_copy *first = next;
        size_t length = 0;
        for (; next < end && next->from == first->from + length && next->to == first->to + length;
             next++)
            length += next->length;
        copy_payload(pool, COPY_PLACE, first->to, first->from, length);
    }
    for (size_t i = 0; i < late->count; i++)
        store_put(late->copies[i].store);
    late->count = 0;
}
