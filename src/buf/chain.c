/* The chain operations that copy no payload: attach, share, trim, and make room for headers. */
#include "buf/chain.h"

void cursor_advance(struct cursor *cursor, size_t length)
{
    const struct buf *buf = cursor->buf;
    if (!buf)
        return;
    length += (size_t)(cursor->at - buf->data);
    while (length >= buf->length && buf->next) {
        length -= buf->length;
        buf = buf->next;
    }
    *cursor = (struct cursor){buf, buf->data + length};
}

/* Returns the buffer that followed. */
static struct buf *buf_free(struct pool *pool, struct buf *buf)
{
    struct buf *next = buf->next;
    struct store *store = buf->store;
    slab_put(&pool->bufs, buf);
    store_put(store);
    return next;
}

void chain_clear(struct pool *pool, struct chain *chain)
{
    struct buf *head = chain->head;
    *chain = (struct chain){0};
    while (head)
        head = buf_free(pool, head);
}

static bool append_view(struct pool *pool, struct chain *chain, struct store *store, uint8_t *data,
                        size_t length)
{
    struct buf *buf = slab_get(&pool->bufs);
    if (!buf)
        return false;
    *buf = (struct buf){.store = store, .length = length};
    buf->data = data;
    store_get(store);
    if (chain->tail)
        chain->tail->next = buf;
    else
        chain->head = buf;
    chain->tail = buf;
    chain->length += length;
    return true;
}

bool chain_attach(struct pool *pool, struct chain *chain, struct store *store, uint8_t *data,
                  size_t length)
{
    if (length == 0)
        return true;
    if (!append_view(pool, chain, store, data, length))
        return false;
    if (store->kind <= STORE_CLUSTER)
        store->filled = MAX(store->filled, (size_t)(data - store->base) + length);
    return true;
}

void chain_join(struct chain *chain, struct chain *more)
{
    if (!more->head)
        return;
    if (chain->tail)
        chain->tail->next = more->head;
    else
        chain->head = more->head;
    chain->tail = more->tail;
    chain->length += more->length;
    *more = (struct chain){0};
}

bool chain_share(struct pool *pool, struct chain *chain, struct cursor *from, size_t length)
{
    struct chain shared = {0};
    struct cursor cursor = *from;
    while (shared.length < length) {
        size_t size;
        uint8_t *piece = cursor_take(&cursor, length - shared.length, &size);
        if (!append_view(pool, &shared, cursor.buf->store, piece, size)) {
            chain_clear(pool, &shared);
            return false;
        }
    }
    cursor_advance(&cursor, 0);
    *from = cursor;
    chain_join(chain, &shared);
    return true;
}

void chain_trim_front(struct pool *pool, struct chain *chain, size_t length)
{
    if (length >= chain->length) {
        chain_clear(pool, chain);
        return;
    }
    chain->length -= length;
    while (length >= chain->head->length) {
        length -= chain->head->length;
        chain->head = buf_free(pool, chain->head);
    }
    chain->head->data += length;
    chain->head->length -= length;
}

void chain_truncate(struct pool *pool, struct chain *chain, size_t length)
{
    if (length >= chain->length)
        return;
    if (length == 0) {
        chain_clear(pool, chain);
        return;
    }
    struct buf *last = chain->head;
    size_t within = length;
    for (; within > last->length; last = last->next)
        within -= last->length;
    struct buf *following = last->next;
    last->length = within;
    last->next = NULL;
    chain->tail = last;
    chain->length = length;
    while (following)
        following = buf_free(pool, following);
}

/* A buffer at the very end of new inline storage, which leaves the most room for outer headers. */
static struct buf *header_new(struct pool *pool, size_t length)
{
    if (length == 0 || length > INLINE_SIZE)
        return NULL;
    struct store *store = pool_inline(pool);
    if (!store)
        return NULL;
    struct buf *buf = slab_get(&pool->bufs);
    if (!buf) {
        store_put(store);
        return NULL;
    }
    store->filled = INLINE_SIZE;
    *buf = (struct buf){NULL, store, store->base + INLINE_SIZE - length, length};
    return buf;
}

static uint8_t *push_front(struct chain *chain, struct buf *buf)
{
    buf->next = chain->head;
    chain->head = buf;
    if (!chain->tail)
        chain->tail = buf;
    chain->length += buf->length;
    return buf->data;
}

uint8_t *chain_prepend(struct pool *pool, struct chain *chain, size_t length)
{
    struct buf *head = chain->head;
    if (head && store_is_writable(head->store) &&
        (size_t)(head->data - head->store->base) >= length) {
        head->data -= length;
        head->length += length;
        chain->length += length;
        return head->data;
    }
    head = header_new(pool, length);
    return head ? push_front(chain, head) : NULL;
}

uint8_t *chain_pull_up(struct pool *pool, struct chain *chain, size_t length)
{
    struct buf *head = chain->head;
    if (!head || length > chain->length)
        return NULL;
    if (head->length >= length && store_is_writable(head->store))
        return head->data;
    head = header_new(pool, length);
    if (!head)
        return NULL;
    chain_peek(chain, 0, head->data, length);
    chain_trim_front(pool, chain, length);
    return push_front(chain, head);
}

const char *chain_audit(const struct chain *chain)
{
    const struct buf *last = NULL;
    size_t length = 0;
    for (const struct buf *buf = chain->head; buf; last = buf, buf = buf->next) {
        const struct store *store = buf->store;
        if (buf->length == 0)
            return "a buffer is empty";
        if (!store || store->references == 0)
            return "a buffer's storage has no reference";
        const size_t offset = (size_t)((uintptr_t)buf->data - (uintptr_t)store->base);
        if (offset > store->size || buf->length > store->size - offset)
            return "a buffer lies outside its storage";
        if (store->kind <= STORE_CLUSTER && offset + buf->length > store->filled)
            return "a buffer reaches past what was filled";
        length += buf->length;
        if (length > chain->length) /* this also ends a loop */
            break;
    }
    if (length != chain->length)
        return "a chain's length is not that of its buffers";
    return last == chain->tail ? NULL : "a chain's tail is not its last buffer";
}
