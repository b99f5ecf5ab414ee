#include "drivers/vhost/guest_memory.h"

#include <errno.h>

#define FILE_SIZE_MAX ((size_t)(SIZE_MAX > UINT32_MAX ? UINT64_C(4) << 40 : UINT32_MAX))

static const char *map_region(struct guest_memory *memory, const struct vhost_region *region,
                              int fd)
{
    struct guarded_mapping *guarded = &memory->mappings[memory->count];
    const int error = guard_map(memory->guard, fd, FILE_SIZE_MAX, &memory->lost, guarded);
    if (error == -EPERM)
        return "the guest's memory could shrink; give it a sealed memfd without huge pages";
    if (error)
        return "the guest's memory cannot be mapped; it must be a shared file of up to 4 TiB";
    const struct mapping *file = &guarded->mapping;
    if (region->file_offset > file->size || region->size > file->size - region->file_offset) {
        guard_unmap(guarded);
        return "a region of the guest's memory is larger than its file";
    }
    memory->regions[memory->count++] = (struct guest_region){
        .guest_address = region->guest_address,
        .size = region->size,
        .base = file->base + region->file_offset,
        .frontend_address = region->frontend_address,
    };
    return NULL;
}

const char *guest_memory_map(struct guest_memory *memory, const struct vhost_memory_table *table,
                             const int *fds)
{
    const char *fault = NULL;
    guest_memory_unmap(memory);
    for (size_t i = 0; i < table->count && !fault; i++)
        fault = map_region(memory, &table->regions[i], fds[i]);
    return fault;
}

void guest_memory_unmap(struct guest_memory *memory)
{
    while (memory->count > 0)
        guard_unmap(&memory->mappings[--memory->count]);
}

void *guest_memory_find_ring(const struct guest_memory *memory, uint64_t address, size_t size,
                             size_t alignment)
{
    for (size_t i = 0; i < memory->count; i++) {
        const struct guest_region *region = &memory->regions[i];
        const uint64_t offset = address - region->frontend_address;
        if (offset >= region->size || size > region->size - offset)
            continue;
        uint8_t *ring = region->base + offset;
        return (uintptr_t)ring % alignment == 0 ? ring : NULL;
    }
    return NULL;
}
