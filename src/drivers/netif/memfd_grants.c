#include "drivers/netif/memfd_grants.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "drivers/netif/connection.h"

#define KEY_GRANTS "fd-grants"
#define KEY_DATA "fd-data"
#define KEY_PAGES "fd-pages"

#define WRITABLE_PAGES (2 + RING_SLOTS) /* two rings, and the buffers of a receive ring */

#define DATA_PAGES (DATA_MEMFD_SIZE / NETIF_PAGE)

static bool is_private(const struct data_memfd *data, size_t page)
{
    return data->private_pages && (data->private_pages[page / CHAR_BIT] >> page % CHAR_BIT & 1);
}

/* It skips pages that are private already, which would lose what was written to them since. */
static int remap_private(const struct data_memfd *data, size_t first, size_t end)
{
    int error = 0;
    for (size_t page = first, past; !error && page < end; page = past + 1) {
        for (past = page; past < end && !is_private(data, past);)
            past++;
        const size_t offset = page * NETIF_PAGE;
        if (past > page)
            error = shared_memory_make_private(data->fd, offset, data->mapping.base + offset,
                                               (past - page) * NETIF_PAGE);
    }
    return error;
}

int data_memfd_make_private(struct data_memfd *data, const uint8_t *pages, size_t size)
{
    if (!data->private_pages && !(data->private_pages = calloc(DATA_PAGES / CHAR_BIT, 1)))
        return -ENOMEM;
    const size_t first = (size_t)(pages - data->mapping.base) / NETIF_PAGE;
    const size_t end = first + netif_pages(size);
    const int error = remap_private(data, first, end);
    for (size_t page = first; !error && page < end; page++)
        data->private_pages[page / CHAR_BIT] |= (uint8_t)(1U << page % CHAR_BIT);
    return error;
}

/* Buffers outlive their peer, and may be filled for the next while the first still maps them. */
static int make_private(struct data_memfd *data)
{
    if (!data->shown || data->fd < 0)
        return 0;
    const int error = remap_private(data, 0, netif_pages(region_extent(data->region)));
    if (!error)
        descriptor_close(&data->fd);
    return error;
}

int data_memfd_refresh(struct data_memfd *data, struct pool *pool)
{
    if (data->region && !data->shown && !data->used)
        return 0;
    const int error = make_private(data);
    if (error)
        return error;
    struct data_memfd fresh = {0};
    fresh.fd = shared_memory_new("sheaf-data", DATA_MEMFD_SIZE, PEER_READS, &fresh.mapping);
    if (fresh.fd < 0)
        return fresh.fd;
    fresh.region = region_new(pool, fresh.mapping.base, fresh.mapping.size, shared_memory_unmap);
    if (!fresh.region) {
        shared_memory_unmap(fresh.mapping.base, fresh.mapping.size);
        close(fresh.fd);
        return -ENOMEM;
    }
    data_memfd_close(data);
    *data = fresh;
    return 0;
}

void data_memfd_close(struct data_memfd *data)
{
    if (!data->region)
        return;
    (void)make_private(data);
    region_put(data->region);
    free(data->private_pages);
    descriptor_close(&data->fd);
    *data = (struct data_memfd){0};
}

static struct memfd_grants *memfds_of(struct grant_space *space)
{
    return CONTAINER_OF(space, struct memfd_grants, space);
}

static uint8_t *allocate(struct grant_space *space, size_t pages)
{
    struct memfd_grants *memfds = memfds_of(space);
    if (pages > WRITABLE_PAGES - memfds->pages_allocated)
        return NULL;
    uint8_t *first = memfds->pages.base + memfds->pages_allocated * NETIF_PAGE;
    memfds->pages_allocated += pages;
    return first;
}

static bool grant(struct grant_space *space, const struct dma_segment *segments, size_t count,
                  bool writable, uint32_t *references)
{
    struct memfd_grants *memfds = memfds_of(space);
    const uintptr_t frame_zero =
        writable ? (uintptr_t)memfds->pages.base - space->region_size : space->region_start;
    uint32_t frames[NETIF_SLOTS_SENT];
    for (size_t i = 0; i < count; i++)
        frames[i] = (uint32_t)(((uintptr_t)segments[i].data - frame_zero) / NETIF_PAGE);
    grant_issue(&memfds->view, frames, count, writable, references);
    return true;
}

static void revoke_grants(struct grant_space *space, const uint32_t *references, size_t count)
{
    grant_revoke(&memfds_of(space)->view, references, count, space->grants_frozen);
}

/* The page behind one of the peer's grants, or NULL. */
static inline uint8_t *find_page(const struct memfd_grants *memfds, uint32_t reference,
                                 bool writable)
{
    if (reference >= memfds->peer_grants.size / sizeof(union grant_entry))
        return NULL;
    const volatile uint64_t *entries = (const volatile void *)memfds->peer_grants.base;
    const union grant_entry entry = {.word = entries[reference]};
    const unsigned checked = writable ? GRANT_TYPE_MASK | GRANT_READ_ONLY : GRANT_TYPE_MASK;
    if ((entry.flags & checked) != GRANT_PERMIT_ACCESS)
        return NULL;

    const size_t data_frames = memfds->peer_data.size / NETIF_PAGE;
    if (entry.frame < data_frames)
        return writable ? NULL : memfds->peer_data.base + entry.frame * NETIF_PAGE;
    const size_t page = entry.frame - data_frames;
    if (page >= memfds->peer_pages.size / NETIF_PAGE)
        return NULL;
    return memfds->peer_pages.base + page * NETIF_PAGE;
}

static bool map(struct grant_space *space, const uint32_t *references, size_t count, bool writable,
                uint8_t **pages)
{
    const struct memfd_grants *memfds = memfds_of(space);
    for (size_t i = 0; i < count; i++) {
        pages[i] = find_page(memfds, references[i], writable);
        if (!pages[i])
            return false;
    }
    return true;
}

static void prefetch(struct grant_space *space, uint32_t reference, size_t offset, size_t following)
{
    const struct memfd_grants *memfds = memfds_of(space);
    const size_t first = (size_t)reference * sizeof(union grant_entry);
    const size_t end = MIN(first + following * sizeof(union grant_entry), memfds->peer_grants.size);
    for (size_t at = first - first % CACHE_LINE; at < end; at += CACHE_LINE)
        PREFETCH(memfds->peer_grants.base + at);

    const uint8_t *page = find_page(memfds, reference, false);
    if (page) {
        PREFETCH(page + offset);
        PREFETCH(page + offset + CACHE_LINE);
    }
}

static void destroy(struct grant_space *space)
{
    struct memfd_grants *memfds = memfds_of(space);
    const struct mapping mappings[] = {memfds->grants, memfds->pages, memfds->peer_grants,
                                       memfds->peer_data, memfds->peer_pages};
    for (size_t i = 0; i < ARRAY_LENGTH(mappings); i++)
        shared_memory_unmap(mappings[i].base, mappings[i].size);
    memfd_grants_close_files(memfds);
    memory_release(memfds->memory, memfds, sizeof *memfds);
}

int memfd_grants_new(struct memory *memory, struct data_memfd *data, struct grant_table *table,
                     struct memfd_grants **result)
{
    static const struct grant_calls calls = {
        .allocate = allocate,
        .grant = grant,
        .revoke = revoke_grants,
        .map = map,
        .prefetch = prefetch,
        .destroy = destroy,
    };
    struct memfd_grants *memfds = memory_allocate(memory, sizeof *memfds);
    if (!memfds)
        return -ENOMEM;
    memfds->space = (struct grant_space){.calls = &calls,
                                         .references = 1,
                                         .region = data->region,
                                         .region_start = (uintptr_t)data->mapping.base,
                                         .region_size = data->mapping.size,
                                         .budget = &table->budget,
                                         .maps_whole_region = true};
    memfds->memory = memory;
    memfds->data = data;
    memfds->space.has_private_buffers = data->private_pages != NULL;
    const size_t size = table->size * sizeof(union grant_entry);
    memfds->grants_fd = shared_memory_new("sheaf-grants", size, PEER_READS, &memfds->grants);
    memfds->pages_fd =
        shared_memory_new("sheaf-pages", WRITABLE_PAGES * NETIF_PAGE, PEER_WRITES, &memfds->pages);
    const int error = MIN(memfds->grants_fd, memfds->pages_fd);
    if (error < 0) {
        destroy(&memfds->space);
        return error;
    }
    memfds->view = (struct grant_view){.table = table, .entries = (void *)memfds->grants.base};
    *result = memfds;
    return 0;
}

void memfd_grants_share(const struct memfd_grants *memfds, struct message *message)
{
    if (memfds->view.held == 0)
        return;
    message_add_descriptor(message, KEY_GRANTS, memfds->grants_fd);
    message_add_descriptor(message, KEY_DATA, memfds->data->fd);
    message_add_descriptor(message, KEY_PAGES, memfds->pages_fd);
    memfds->data->shown = true;
}

void memfd_grants_close_files(struct memfd_grants *memfds)
{
    descriptor_close(&memfds->grants_fd);
    descriptor_close(&memfds->pages_fd);
}

static const char *map_peer(const struct message *message, const char *key, enum peer_access access,
                            struct mapping *mapping)
{
    const int fd = message_find_descriptor(message, key);
    if (fd < 0)
        return "the peer sent only some of its memory";
    switch (shared_memory_map(fd, PEER_MEMFD_SIZE_MAX, access, mapping)) {
    case 0:
        return NULL;
    case -EPERM:
        return "the peer's memory is not a plain memfd sealed against shrinking";
    case -EFBIG:
        return "the peer's memory is empty or larger than 1 GiB";
    case -ENOMEM:
        return "the peer's memory cannot be mapped; raise ulimit -v by 256 MiB";
    default:
        return "the peer's memory cannot be mapped";
    }
}

const char *memfd_grants_join(struct memfd_grants *memfds, const struct message *message)
{
    if (!message_find(message, KEY_GRANTS))
        return NULL;
    const char *problem = map_peer(message, KEY_GRANTS, PEER_READS, &memfds->peer_grants);
    if (!problem)
        problem = map_peer(message, KEY_DATA, PEER_READS, &memfds->peer_data);
    if (!problem)
        problem = map_peer(message, KEY_PAGES, PEER_WRITES, &memfds->peer_pages);
    memfds->space.peer_region =
        (struct dma_segment){memfds->peer_data.base, memfds->peer_data.size};
    return problem;
}
