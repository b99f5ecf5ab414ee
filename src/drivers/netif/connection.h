/* The state and the helpers that both rings of one connection to a peer share. */
#ifndef DRIVERS_NETIF_CONNECTION_H
#define DRIVERS_NETIF_CONNECTION_H

#include "drivers/netif/ring.h"
#include "drivers/netif/transport.h"
#include "link/link.h"

/*
 * With run slots these limit the bytes in flight, to keep the ring's queueing delay short. Each is
 * 1 MiB more than the receiver may borrow, which with BIG TCP must be about two frames.
 */
#define RING_BYTES (2 * MIB)
#define BIG_TCP_RING_BYTES (3 * MIB)

#define NETIF_QUEUES_MAX 8U

/* A receiver publishes its responses this often within a batch, so that the sender keeps going. */
#define RETURN_BATCH (RING_SLOTS / 4)
#define RETURN_BYTES (384 * KIB)

struct connection {
    struct link_queue *link;
    struct transport *transport;
    struct grant_space *space;
    const char *fault;     /* the peer's first protocol violation; the next poll disconnects */
    bool trusts_checksums; /* that the peer says it has verified */
    bool uses_runs;    /* a transmit slot names any bytes of its sender's region, and no grant */
    bool uses_big_tcp; /* and its size has 24 bits, for frames of up to LINK_BIG_FRAME_MAX */
    bool short_of_grants;
    bool owes_wake_up; /* see link_release_wake_up() */
};

static inline size_t connection_ring_bytes(const struct connection *connection)
{
    return connection->uses_big_tcp ? BIG_TCP_RING_BYTES : RING_BYTES;
}

/* How many slots of the receive budget, which is half of the ring, this many bytes count as. */
static inline size_t connection_slots_for(const struct connection *connection, size_t length)
{
    const size_t unit = (RING_BYTES - MIB) / (RING_SLOTS / 2);
    const size_t big_unit = (BIG_TCP_RING_BYTES - MIB) / (RING_SLOTS / 2);
    return connection->uses_big_tcp ? (length + big_unit - 1) / big_unit : length / unit;
}

/* Records a protocol violation. It returns false, for the caller to pass on. */
static inline bool connection_fail(struct connection *connection, const char *fault)
{
    if (!connection->fault)
        connection->fault = fault;
    return false;
}

/* Takes the result of a call that returns NULL on success, or else why to disconnect. */
static inline bool connection_check(struct connection *connection, const char *fault)
{
    return !fault || connection_fail(connection, fault);
}

/* Reads the peer's index. Returns false after a protocol violation. */
static inline bool connection_refresh(struct connection *connection, struct ring *ring)
{
    const uint32_t index = atomic_load_explicit(&ring->in->produced, memory_order_acquire);
    if (index - ring->consumed > ring->published + ring->lead - ring->consumed)
        return connection_fail(connection, ring->lead
                                               ? "the peer has more requests than the ring holds"
                                               : "the peer answered more slots than were posted");
    ring->seen = index;
    return true;
}

static inline void connection_publish(struct connection *connection, struct ring *ring)
{
    if (!ring_publish(ring))
        return;
    /* Ends that use run slots have one doorbell for all their rings. */
    if (connection->link->holds_wake_up && connection->uses_runs)
        connection->owes_wake_up = true;
    else
        connection->transport->calls->notify(connection->transport, ring->channel);
}

static inline void connection_wake_if_owed(struct connection *connection)
{
    if (connection->owes_wake_up)
        connection->transport->calls->notify(connection->transport, 0);
    connection->owes_wake_up = false;
}

static inline uint64_t *connection_events(const struct connection *connection)
{
    return connection->link->pool->runtime->counters.events;
}

static inline void connection_copy(struct connection *connection, struct grant_copy *copies,
                                   size_t count, bool to_peer)
{
    if (count == 0)
        return;
    connection_events(connection)[EVENT_GRANT_COPY_BATCHES]++;
    connection->space->calls->copy(connection->space, copies, count, to_peer);
}

/* Grants all the pages or none. A sender's wait is counted once, however often it tries. */
static inline bool connection_grant(struct connection *connection, struct grant_account *account,
                                    const struct dma_segment *segments, size_t count, bool writable,
                                    uint32_t *references)
{
    struct grant_space *space = connection->space;
    const bool taken = grant_account_take(account, (uint32_t)count);
    const bool granted = taken && space->calls->grant(space, segments, count, writable, references);
    if (taken && !granted)
        grant_account_return(account, (uint32_t)count);
    if (!account->posted_wanted) {
        if (!granted && !connection->short_of_grants)
            connection_events(connection)[EVENT_GRANT_WAITS]++;
        connection->short_of_grants = !granted;
    }
    return granted;
}

static inline void connection_revoke(struct connection *connection, struct grant_account *account,
                                     const uint32_t *references, size_t count)
{
    connection->space->calls->revoke(connection->space, references, count);
    grant_account_return(account, (uint32_t)count);
}

/* Makes a ring in a fresh page and grants it to the peer. */
static inline bool connection_create_ring(struct connection *connection,
                                          struct grant_account *account, struct ring *ring,
                                          bool apart, uint32_t *reference)
{
    struct grant_space *space = connection->space;
    const struct dma_segment page = {space->calls->allocate(space, 1), NETIF_PAGE};
    if (!page.data || !connection_grant(connection, account, &page, 1, true, reference))
        return false;
    ring_create(ring, page.data, apart);
    return true;
}

/* Copes with a ring that was not made. The account must hold no other grant. */
static inline void connection_destroy_ring(struct connection *connection,
                                           struct grant_account *account, const struct ring *ring,
                                           uint32_t reference)
{
    if (ring->page)
        connection_revoke(connection, account, &reference, 1);
    grant_account_leave(account);
}

/* The first frame of the queue, after dropping any that no ring could carry; or NULL. */
static inline struct packet *connection_next_frame(const struct connection *connection,
                                                   struct packet_queue *queue)
{
    const struct link_queue *link = connection->link;
    while (queue->head) {
        const size_t length = queue->head->chain.length;
        if (length >= NETIF_FRAME_MIN && length <= link->device->caps.dma.total)
            break;
        packet_drop(link->pool, packet_queue_pop(queue),
                    length < NETIF_FRAME_MIN ? DROP_BAD_FRAME : DROP_TOO_BIG);
    }
    return queue->head;
}

static inline size_t netif_pages(size_t length)
{
    return (length + NETIF_PAGE - 1) / NETIF_PAGE;
}

/* The checksum state of a received packet, given the two checksum bits of its first slot. */
static inline enum checksum_state connection_checksum(const struct connection *connection,
                                                      bool blank, bool validated)
{
    if (blank)
        return CHECKSUM_PARTIAL;
    return validated && connection->trusts_checksums ? CHECKSUM_VERIFIED : CHECKSUM_COMPLETE;
}

/* The flags of a packet's first slot, given the ring's two checksum bits. */
static inline uint16_t netif_first_flags(const struct link_queue *link, const struct packet *packet,
                                         unsigned blank, unsigned validated)
{
    unsigned flags = packet->segment_size ? SLOT_EXTRA_INFO : 0;
    if (packet->checksum == CHECKSUM_PARTIAL)
        flags |= blank | validated;
    else if (packet->checksum == CHECKSUM_VERIFIED && link->device->caps.offloads)
        flags |= validated;
    return (uint16_t)flags;
}

static inline struct extra_info netif_gso_extra(const struct packet *packet)
{
    return (struct extra_info){.type = EXTRA_GSO,
                               .gso_size = packet->segment_size,
                               .gso_type = packet->is_ipv6 ? GSO_TCP_IPV6 : GSO_TCP_IPV4};
}

#endif
