/* A store is reference-counted memory that buffers point into, whoever owns that memory. */
#ifndef BUF_STORE_H
#define BUF_STORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum store_kind {
    STORE_INLINE,    /* pool storage for headers, allocated with its count */
    STORE_CLUSTER,   /* pool storage for payload */
    STORE_CALLER,    /* the caller's, for as long as we need it */
    STORE_PEER,      /* a peer's, which may change it and soon needs it back */
    STORE_TRANSIENT, /* gone when the call that delivered it returns */
};

/* The owner of outside memory embeds one, and `release` tells it when the memory is unused. */
struct store {
    uint32_t references;
    uint8_t kind; /* enum store_kind */
    bool copied;  /* some of it was copied because a link could not use it in place */
    uint8_t *base;
    size_t size;
    /*
     * Pool storage past this offset has never been part of a buffer. Of transient storage, it
     * counts the bytes that a posted read accepted where they lay.
     */
    size_t filled;
    void (*release)(struct store *store);
};

/* The store starts with one reference, the caller's. */
static inline void store_init(struct store *store, enum store_kind kind, uint8_t *base, size_t size,
                              void (*release)(struct store *store))
{
    *store = (struct store){.references = 1, .kind = (uint8_t)kind, .size = size, .filled = size};
    store->base = base;
    store->release = release;
}

/* Widens borrowed storage, which may start empty, until it also covers these bytes. */
static inline void store_span(struct store *store, uint8_t *data, size_t length)
{
    if (!store->base)
        store->base = data;
    const uintptr_t top = (uintptr_t)store->base + store->size;
    const uintptr_t end = (uintptr_t)data + length;
    if ((uintptr_t)data < (uintptr_t)store->base)
        store->base = data;
    store->size = (top > end ? top : end) - (uintptr_t)store->base;
    store->filled = store->size;
}

static inline void store_get(struct store *store)
{
    store->references++;
}

static inline void store_put(struct store *store)
{
    if (--store->references == 0)
        store->release(store);
}

/* A slot in flight holds a reference, so one reference means that nobody else sees the bytes. */
static inline bool store_is_writable(const struct store *store)
{
    return store->kind <= STORE_CLUSTER && store->references == 1;
}

static inline bool store_is_borrowed(const struct store *store)
{
    return store->kind >= STORE_PEER;
}

#endif
