#include "drivers/netif/memfd_swap.h"

#include <sys/mman.h>
#include <unistd.h>

#include "drivers/netif/xenbus.h"

#define KEY_FEATURE "feature-new-data"
#define KEY_OFFER "fd-new-data"
#define KEY_ANSWER "new-data-mapped"
#define KEY_END "new-data-done"

#define CANNOT_MOVE "cannot move the link's new shared memory onto the old (mremap failed)"

static bool send_key(const struct memfd_swap *swap, const char *key, uint32_t value)
{
    struct message message = {0};
    message_add_number(&message, key, value);
    return message_send(&message, swap->socket, XENBUS_CONNECTED) == 0;
}

static void unmap(struct mapping *mapping)
{
    shared_memory_unmap(mapping->base, mapping->size);
    *mapping = (struct mapping){0};
}

static bool move_onto(struct mapping *from, struct mapping to)
{
    if (mremap(from->base, to.size, to.size, MREMAP_MAYMOVE | MREMAP_FIXED, to.base) == MAP_FAILED)
        return false;
    *from = (struct mapping){0};
    return true;
}

/* ---- The region's owner ---- */

static void withdraw_offer(struct memfd_swap *swap)
{
    if (swap->offered.base)
        close(swap->offered_fd);
    unmap(&swap->offered);
}

static bool move_region(struct memfd_swap *swap)
{
    struct data_memfd *data = swap->data;
    region_copy_used(data->region, swap->offered.base);
    if (!move_onto(&swap->offered, data->mapping))
        return false;
    if (data->fd >= 0)
        close(data->fd);
    data->fd = swap->offered_fd;
    return true;
}

static void offer(struct region_shrinker *shrinker)
{
    struct memfd_swap *swap = CONTAINER_OF(shrinker, struct memfd_swap, shrinker);
    if (swap->offered.base)
        return;
    swap->offered_fd = shared_memory_new("sheaf-data", DATA_MEMFD_SIZE, PEER_READS, &swap->offered);
    if (swap->offered_fd < 0)
        return;
    struct message message = {0};
    message_add_descriptor(&message, KEY_OFFER, swap->offered_fd);
    const bool is_shown = swap->space->view.held > 0;
    if (is_shown ? message_send(&message, swap->socket, XENBUS_CONNECTED) < 0 : !move_region(swap))
        withdraw_offer(swap);
}

/* The counter is the frame number of an entry that grants nothing. */
static void count_swap(struct memfd_grants *space)
{
    union grant_entry entry = {.word = atomic_load(&space->view.entries[0])};
    entry.frame++;
    atomic_store(&space->view.entries[0], entry.word);
}

static const char *take_answer(struct memfd_swap *swap, bool is_mapped)
{
    if (!swap->offered.base)
        return NULL;
    if (is_mapped && region_can_move(swap->data->region)) {
        if (!move_region(swap))
            return CANNOT_MOVE;
        count_swap(swap->space);
    }
    withdraw_offer(swap);
    (void)send_key(swap, KEY_END, 1);
    return NULL;
}

/* ---- Its peer ---- */

static uint64_t peer_count(const struct memfd_grants *space)
{
    return atomic_load((_Atomic uint64_t *)(void *)space->peer_grants.base);
}

static void forget_offer(struct memfd_grants *space)
{
    unmap(&space->peer_new_data);
    space->space.follow = NULL;
}

static const char *follow(struct grant_space *followed)
{
    struct memfd_grants *space = CONTAINER_OF(followed, struct memfd_grants, space);
    if (peer_count(space) == space->peer_count)
        return NULL;
    const bool moved = move_onto(&space->peer_new_data, space->peer_data);
    forget_offer(space);
    return moved ? NULL : CANNOT_MOVE;
}

static void take_offer(const struct memfd_swap *swap, int fd)
{
    struct memfd_grants *space = swap->space;
    const size_t size = space->peer_data.size;
    if (fd < 0 || shared_memory_map(fd, size, PEER_READS, &space->peer_new_data) < 0 ||
        space->peer_new_data.size != size) {
        forget_offer(space);
        memfd_swap_decline(swap);
        return;
    }
    space->peer_count = peer_count(space);
    space->space.follow = follow;
    if (!send_key(swap, KEY_ANSWER, 1))
        forget_offer(space);
}

static const char *end_offer(struct memfd_grants *space)
{
    const char *problem = space->space.follow ? follow(&space->space) : NULL;
    forget_offer(space);
    return problem;
}

void memfd_swap_decline(const struct memfd_swap *swap)
{
    (void)send_key(swap, KEY_ANSWER, 0);
}

/* ---- Both ---- */

const char *memfd_swap_take_message(struct memfd_swap *swap, const struct message *message)
{
    uint32_t is_mapped;
    if (key_parse(message_find(message, KEY_ANSWER), &is_mapped))
        return take_answer(swap, is_mapped);
    const bool is_offer = message_find(message, KEY_OFFER) != NULL;
    const char *problem =
        is_offer || message_find(message, KEY_END) ? end_offer(swap->space) : NULL;
    if (is_offer && !problem)
        take_offer(swap, message_find_descriptor(message, KEY_OFFER));
    return problem;
}

void memfd_swap_advertise(struct message *message)
{
    message_add_number(message, KEY_FEATURE, 1);
}

void memfd_swap_start(struct memfd_swap *swap, struct data_memfd *data, struct memfd_grants *space,
                      int socket, const struct message *peer_keys)
{
    uint32_t is_able = 0;
    *swap = (struct memfd_swap){
        .shrinker.shrink = offer, .data = data, .space = space, .socket = socket};
    if (key_parse(message_find(peer_keys, KEY_FEATURE), &is_able) && is_able)
        region_set_shrinker(data->region, &swap->shrinker);
}

void memfd_swap_stop(struct memfd_swap *swap)
{
    if (!swap->space)
        return;
    region_set_shrinker(swap->data->region, NULL);
    withdraw_offer(swap);
    forget_offer(swap->space);
    *swap = (struct memfd_swap){0};
}
