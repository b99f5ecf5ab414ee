/* Maps a guest's memory, and translates the guest's and the frontend's addresses in it. */
#ifndef DRIVERS_VHOST_GUEST_MEMORY_H
#define DRIVERS_VHOST_GUEST_MEMORY_H

#include "drivers/vhost/protocol.h"
#include "os/sigbus_guard.h"

struct guest_region {
    uint64_t guest_address;
    uint64_t size;
    uint8_t *base;
    uint64_t frontend_address;
};

/* Zero it and set the guard, if there is one. */
struct guest_memory {
    size_t count;
    struct guest_region regions[VHOST_REGIONS_MAX];
    atomic_bool lost; /* it shrank, and zeros stand in its place */
    struct guard *guard;
    struct guarded_mapping mappings[VHOST_REGIONS_MAX];
};

/* Replaces all regions. `fds` has one for each, and stays the caller's. NULL, or the fault. */
const char *guest_memory_map(struct guest_memory *memory, const struct vhost_memory_table *table,
                             const int *fds);
void guest_memory_unmap(struct guest_memory *memory);

/* `size` bytes at an address of the frontend's, or NULL unless they lie in one region. */
void *guest_memory_find_ring(const struct guest_memory *memory, uint64_t address, size_t size,
                             size_t alignment);

/* The bytes at an address of the guest's, or NULL. `*room` is how many follow in that region. */
static inline uint8_t *guest_memory_find(const struct guest_memory *memory, uint64_t address,
                                         uint64_t *room)
{
    for (size_t i = 0; i < memory->count; i++) {
        const struct guest_region *region = &memory->regions[i];
        const uint64_t offset = address - region->guest_address;
        if (offset < region->size) {
            *room = region->size - offset;
            return region->base + offset;
        }
    }
    return NULL;
}

#endif
