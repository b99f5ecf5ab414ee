/* Both ends' parts in replacing a region's memfd. */
#include "drivers/netif/renewal.h"

#include <sys/mman.h>
#include <unistd.h>

#include "drivers/netif/features.h"

#define KEY_FEATURE "feature-new-data"
#define KEY_OFFER "fd-new-data"
#define KEY_ANSWER "new-data-mapped"
#define KEY_END "new-data-done"

#define CANNOT_MOVE "the link's new memory cannot take the place of the old"

static bool send_key(const struct renewal *renewal, const char *key, uint32_t value)
{
    struct message message = {0};
    message_add_number(&message, key, value);
    return message_send(&message, renewal->socket, XENBUS_CONNECTED) == 0;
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

static void withdraw_offer(struct renewal *renewal)
{
    if (renewal->offered.base)
        close(renewal->offered_fd);
    unmap(&renewal->offered);
}

static bool move_region(struct renewal *renewal)
{
    struct local_data *data = renewal->data;
    region_copy_out(data->region, renewal->offered.base);
    if (!move_onto(&renewal->offered, data->mapping))
        return false;
    if (data->fd >= 0)
        close(data->fd);
    data->fd = renewal->offered_fd;
    return true;
}

static void offer(struct region_renewer *renewer)
{
    struct renewal *renewal = CONTAINER_OF(renewer, struct renewal, renewer);
    if (renewal->offered.base)
        return;
    renewal->offered_fd =
        shared_memory_new("sheaf-data", LOCAL_DATA_SIZE, PEER_READS, &renewal->offered);
    if (renewal->offered_fd < 0)
        return;
    struct message message = {0};
    message_add_descriptor(&message, KEY_OFFER, renewal->offered_fd);
    const bool is_shown = renewal->space->view.held > 0;
    if (is_shown ? message_send(&message, renewal->socket, XENBUS_CONNECTED) < 0
                 : !move_region(renewal))
        withdraw_offer(renewal);
}

/* The count is a frame's number in an entry that grants nothing. */
static void count_renewal(struct local_space *space)
{
    union grant_entry entry = {.word = atomic_load(&space->view.entries[0])};
    entry.frame++;
    atomic_store(&space->view.entries[0], entry.word);
}

static const char *take_answer(struct renewal *renewal, bool is_mapped)
{
    if (!renewal->offered.base)
        return NULL;
    if (is_mapped && region_can_move(renewal->data->region)) {
        if (!move_region(renewal))
            return CANNOT_MOVE;
        count_renewal(renewal->space);
    }
    withdraw_offer(renewal);
    (void)send_key(renewal, KEY_END, 1);
    return NULL;
}

/* ---- Its peer ---- */

static uint64_t peer_count(const struct local_space *space)
{
    return atomic_load((_Atomic uint64_t *)(void *)space->peer_grants.base);
}

static void forget_offer(struct local_space *space)
{
    unmap(&space->peer_new_data);
    space->space.follow = NULL;
}

static const char *follow(struct grant_space *followed)
{
    struct local_space *space = CONTAINER_OF(followed, struct local_space, space);
    if (peer_count(space) == space->peer_count)
        return NULL;
    const bool moved = move_onto(&space->peer_new_data, space->peer_data);
    forget_offer(space);
    return moved ? NULL : CANNOT_MOVE;
}

static void take_offer(const struct renewal *renewal, int fd)
{
    struct local_space *space = renewal->space;
    const size_t size = space->peer_data.size;
    if (fd < 0 || shared_memory_map(fd, size, PEER_READS, &space->peer_new_data) < 0 ||
        space->peer_new_data.size != size) {
        forget_offer(space);
        renewal_decline(renewal);
        return;
    }
    space->peer_count = peer_count(space);
    space->space.follow = follow;
    if (!send_key(renewal, KEY_ANSWER, 1))
        forget_offer(space);
}

static const char *end_offer(struct local_space *space)
{
    const char *problem = space->space.follow ? follow(&space->space) : NULL;
    forget_offer(space);
    return problem;
}

void renewal_decline(const struct renewal *renewal)
{
    (void)send_key(renewal, KEY_ANSWER, 0);
}

/* ---- Both ---- */

const char *renewal_take_message(struct renewal *renewal, const struct message *message)
{
    uint32_t is_mapped;
    if (key_parse(message_find(message, KEY_ANSWER), &is_mapped))
        return take_answer(renewal, is_mapped);
    const bool is_offer = message_find(message, KEY_OFFER) != NULL;
    const char *problem =
        is_offer || message_find(message, KEY_END) ? end_offer(renewal->space) : NULL;
    if (is_offer && !problem)
        take_offer(renewal, message_find_descriptor(message, KEY_OFFER));
    return problem;
}

void renewal_advertise(struct message *message)
{
    message_add_number(message, KEY_FEATURE, 1);
}

void renewal_start(struct renewal *renewal, struct local_data *data, struct local_space *space,
                   int socket, const struct message *peer_keys)
{
    uint32_t is_able = 0;
    *renewal =
        (struct renewal){.renewer.renew = offer, .data = data, .space = space, .socket = socket};
    if (key_parse(message_find(peer_keys, KEY_FEATURE), &is_able) && is_able)
        region_set_renewer(data->region, &renewal->renewer);
}

void renewal_stop(struct renewal *renewal)
{
    if (!renewal->space)
        return;
    region_set_renewer(renewal->data->region, NULL);
    withdraw_offer(renewal);
    forget_offer(renewal->space);
    *renewal = (struct renewal){0};
}
