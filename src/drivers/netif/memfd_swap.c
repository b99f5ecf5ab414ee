/*
 * Gives the unused memory of a data region back to the system, by replacing its memfd while the
 * link is up. There is no other way, because the seal that keeps the peer from writing also forbids
 * punching holes.
 *
 * The owner offers an empty memfd, which the peer maps at another address and accepts. The owner
 * copies what is in use, moves the new mapping onto the old, and increments a counter in the first
 * entry of its grant table. The peer makes the same move before it reads a slot that was published
 * after that. Neither ever waits for the other, and a failure on either side leaves the old memfd
 * in use.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "drivers/netif/memfd_grants.h"
#include "drivers/netif/xenbus.h"

#define KEY_OFFER "fd-new-data"
#define KEY_ANSWER "new-data-mapped"
#define KEY_END "new-data-done"

#define CANNOT_MOVE "cannot move the link's new shared memory onto the old (mremap failed)"

static bool send_key(const struct memfd_grants *memfds, const char *key, uint32_t value)
{
    struct message message = {0};
    message_add_number(&message, key, value);
    return message_send(&message, memfds->socket, XENBUS_CONNECTED) == 0;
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

static void withdraw_offer(struct memfd_grants *memfds)
{
    if (memfds->offered.base)
        close(memfds->offered_fd);
    unmap(&memfds->offered);
}

static bool move_region(struct memfd_grants *memfds)
{
    struct data_memfd *data = memfds->data;
    region_copy_used(data->region, memfds->offered.base);
    if (!move_onto(&memfds->offered, data->mapping))
        return false;
    descriptor_close(&data->fd);
    data->fd = memfds->offered_fd;
    return true;
}

static void offer(struct region_shrinker *shrinker)
{
    struct memfd_grants *memfds = CONTAINER_OF(shrinker, struct memfd_grants, shrinker);
    if (memfds->offered.base)
        return;
    memfds->offered_fd =
        shared_memory_new("sheaf-data", DATA_MEMFD_SIZE, PEER_READS, &memfds->offered);
    if (memfds->offered_fd < 0)
        return;
    struct message message = {0};
    message_add_descriptor(&message, KEY_OFFER, memfds->offered_fd);
    const bool is_shown = memfds->view.held > 0;
    if (is_shown ? message_send(&message, memfds->socket, XENBUS_CONNECTED) < 0
                 : !move_region(memfds))
        withdraw_offer(memfds);
}

static const char *take_answer(struct memfd_grants *memfds, bool is_mapped)
{
    if (!memfds->offered.base)
        return NULL;
    if (is_mapped && region_can_move(memfds->data->region)) {
        if (!move_region(memfds))
            return CANNOT_MOVE;
        /* The counter is the frame number of an entry that grants nothing. */
        union grant_entry entry = {.word = atomic_load(&memfds->view.entries[0])};
        entry.frame++;
        atomic_store(&memfds->view.entries[0], entry.word);
    }
    withdraw_offer(memfds);
    (void)send_key(memfds, KEY_END, 1);
    return NULL;
}

/* ---- Its peer ---- */

static uint64_t peer_count(const struct memfd_grants *memfds)
{
    return atomic_load((_Atomic uint64_t *)(void *)memfds->peer_grants.base);
}

static void forget_offer(struct memfd_grants *memfds)
{
    unmap(&memfds->peer_new_data);
    memfds->space.follow = NULL;
}

static const char *follow(struct grant_space *followed)
{
    struct memfd_grants *memfds = CONTAINER_OF(followed, struct memfd_grants, space);
    if (peer_count(memfds) == memfds->peer_count)
        return NULL;
    const bool moved = move_onto(&memfds->peer_new_data, memfds->peer_data);
    forget_offer(memfds);
    return moved ? NULL : CANNOT_MOVE;
}

static void take_offer(struct memfd_grants *memfds, int fd)
{
    const size_t size = memfds->peer_data.size;
    if (fd < 0 || shared_memory_map(fd, size, PEER_READS, &memfds->peer_new_data) < 0 ||
        memfds->peer_new_data.size != size) {
        forget_offer(memfds);
        memfd_swap_decline(memfds);
        return;
    }
    memfds->peer_count = peer_count(memfds);
    memfds->space.follow = follow;
    if (!send_key(memfds, KEY_ANSWER, 1))
        forget_offer(memfds);
}

void memfd_swap_decline(const struct memfd_grants *memfds)
{
    (void)send_key(memfds, KEY_ANSWER, 0);
}

/* ---- Both ---- */

const char *memfd_swap_take_message(struct memfd_grants *memfds, const struct message *message)
{
    uint32_t is_mapped;
    if (key_parse(message_find(message, KEY_ANSWER), &is_mapped))
        return take_answer(memfds, is_mapped);
    const bool is_offer = message_find(message, KEY_OFFER) != NULL;
    if (!is_offer && !message_find(message, KEY_END))
        return NULL;
    /* Either message ends the offer before it. */
    const char *problem = memfds->space.follow ? follow(&memfds->space) : NULL;
    forget_offer(memfds);
    if (is_offer && !problem)
        take_offer(memfds, message_find_descriptor(message, KEY_OFFER));
    return problem;
}

void memfd_swap_start(struct memfd_grants *memfds, int socket, const struct message *peer_keys)
{
    uint32_t is_able = 0;
    memfds->shrinker.shrink = offer;
    memfds->socket = socket;
    if (key_parse(message_find(peer_keys, KEY_MEMFD_SWAP), &is_able) && is_able)
        region_set_shrinker(memfds->data->region, &memfds->shrinker);
}

void memfd_swap_stop(struct memfd_grants *memfds)
{
    region_set_shrinker(memfds->data->region, NULL);
    withdraw_offer(memfds);
    forget_offer(memfds);
}
