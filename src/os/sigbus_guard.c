#include "os/sigbus_guard.h"

#include <sched.h>
#include <sys/mman.h>

#include "base/util.h"

/* The fault comes from an access to the memory, so it never interrupts the lock's holder. */
static void lock(struct guard *guard)
{
    while (atomic_exchange(&guard->is_locked, true))
        sched_yield();
}

int guard_map(struct guard *guard, int fd, size_t limit, atomic_bool *lost,
              struct guarded_mapping *guarded)
{
    if (!guard)
        return shared_memory_map(fd, limit, PEER_WRITES, &guarded->mapping);
    const int error = shared_memory_map_unsealed(fd, limit, PEER_WRITES, &guarded->mapping);
    if (error)
        return error;
    guarded->lost = lost;
    guarded->guard = guard;
    lock(guard);
    list_append(&guard->mappings, &guarded->node);
    guard->is_locked = false;
    return 0;
}

void guard_unmap(struct guarded_mapping *guarded)
{
    if (guarded->guard) {
        lock(guarded->guard);
        list_remove(&guarded->node);
        guarded->guard->is_locked = false;
        guarded->guard = NULL;
    }
    shared_memory_unmap(guarded->mapping.base, guarded->mapping.size);
    guarded->mapping = (struct mapping){0};
}

static bool replace_mapping(const struct guard *guard, const void *address)
{
    LIST_EACH (node, &guard->mappings) {
        const struct guarded_mapping *guarded = CONTAINER_OF(node, struct guarded_mapping, node);
        const struct mapping *mapping = &guarded->mapping;
        if ((uintptr_t)address - (uintptr_t)mapping->base >= mapping->size)
            continue;
        *guarded->lost = true;
        /* Private zeros would count against `ulimit -d`, and leave nothing for anybody else. */
        return mmap(mapping->base, mapping->size, PROT_READ | PROT_WRITE,
                    MAP_FIXED | MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED;
    }
    return false;
}

bool guard_handle_fault(struct guard *guard, const void *address)
{
    lock(guard);
    const bool is_handled = replace_mapping(guard, address);
    guard->is_locked = false;
    return is_handled;
}
