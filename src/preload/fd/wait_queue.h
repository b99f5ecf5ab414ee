/* A wait queue lists those who want to hear when something changes, as in Linux. Use the lock. */
#ifndef PRELOAD_FD_WAIT_QUEUE_H
#define PRELOAD_FD_WAIT_QUEUE_H

#include "base/list.h"
#include "base/util.h"

/* Embed it, and append `node` to the queue, which is a plain list. */
struct wait_entry {
    struct list_node node;
    /* `events` are poll()'s bits, or 0. It may remove its own entry, and no other. */
    void (*wake)(struct wait_entry *entry, unsigned events);
    /* The queue's file is being freed. An entry whose owner holds a reference does not need it. */
    void (*release)(struct wait_entry *entry);
};

static inline struct wait_entry *wait_entry_at(struct list_node *node)
{
    return CONTAINER_OF(node, struct wait_entry, node);
}

static inline void wait_queue_wake(struct list *queue, unsigned events)
{
    LIST_EACH (node, queue)
        wait_entry_at(node)->wake(wait_entry_at(node), events);
}

#endif
