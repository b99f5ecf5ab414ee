/*
 * Maps a peer's memory that the peer can truncate. An access past the new end raises SIGBUS, and a
 * library installs no signal handler. So a program that wants such memory keeps a guard, and calls
 * it from its own handler.
 */
#ifndef OS_SIGBUS_GUARD_H
#define OS_SIGBUS_GUARD_H

#include <signal.h>
#include <stdatomic.h>

#include "base/list.h"
#include "os/shared_memory.h"

struct guard {
    struct list mappings;
    atomic_bool is_locked; /* a handler may run while another thread changes the list */
};

/* A zeroed one is empty. */
struct guarded_mapping {
    struct list_node node;
    struct guard *guard;
    struct mapping mapping;
    atomic_bool *lost;
};

/*
 * Maps all of a peer's memory for writing; `*lost` is set if it shrinks. Without a guard it takes
 * only what cannot. Fails as shared_memory_map() does.
 */
int guard_map(struct guard *guard, int fd, size_t limit, atomic_bool *lost,
              struct guarded_mapping *guarded);
void guard_unmap(struct guarded_mapping *guarded);

/* For the handler: puts zeros in place of the mapping that holds `address`. False if none does. */
bool guard_handle_fault(struct guard *guard, const void *address);

#endif
