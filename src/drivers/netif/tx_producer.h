/* The sending end of a transmit ring. It grants a packet's pages until the peer has answered. */
#ifndef DRIVERS_NETIF_TX_PRODUCER_H
#define DRIVERS_NETIF_TX_PRODUCER_H

#include "drivers/netif/connection.h"

/* Responses may go unread until they are for this many slots or bytes, or for this long. */
#define UNREAD_RESPONSES_MAX 32U
#define UNREAD_RESPONSES_BYTES (64 * KIB)
#define UNREAD_RESPONSES_TIME MILLISECOND

/* A packet in flight. */
struct tx_entry {
    struct packet *packet; /* NULL for a frame that lies wholly in the header buffer */
    uint32_t unanswered;   /* a bit for each data slot; 0 while the entry is free */
    uint32_t first_slot;
    uint8_t count;
    bool refused;
    bool is_of_burst;
    bool is_urgent; /* it holds grants, or memory that somebody waits to get back */
};

/* A zeroed one is not started. */
struct tx_producer {
    struct connection *connection;
    struct ring ring;
    uint32_t ring_grant;
    struct grant_account account;
    uint8_t *headers; /* a buffer of TX_HEADER_SIZE for each entry */
    uint32_t next_entry;
    uint32_t extras_unanswered;
    size_t bytes_in_flight; /* of the packets that entries hold */
    uint32_t urgent_entries;
    uint64_t reap_by; /* until then, responses that nobody waits for may go unread */
    struct tx_entry entries[RING_SLOTS];
    uint32_t grants[RING_SLOTS][NETIF_SLOTS_SENT]; /* by entry, for page slots */
};

/* Makes the ring. False without memory or grants. */
bool tx_producer_start(struct tx_producer *producer, struct connection *connection);

/* Call it before stopping, to take back the packets that lie in the application's memory. */
void tx_producer_recall(struct tx_producer *producer);

/* Frees the packets in flight and their grants. Copes with a start that failed or never was. */
void tx_producer_stop(struct tx_producer *producer);

/* chain_is_private() and chain_change_pool() for the packets in flight. */
bool tx_producer_is_private(const struct tx_producer *producer);
void tx_producer_change_pool(struct tx_producer *producer, struct pool *pool);

void tx_producer_send(struct tx_producer *producer, struct packet_queue *queue);

/* For link_reserve_burst(): a frame that fits a header buffer takes that, and one run slot. */
size_t tx_producer_reserve_burst(struct tx_producer *producer, struct dma_segment *buffers,
                                 size_t count);

/* The same for link_reserve_frame(). */
uint8_t *tx_producer_reserve_frame(struct tx_producer *producer, size_t length);

/* A frame in the backlog may be waiting for the memory of those in flight. */
static inline bool tx_producer_is_due_to_reap(const struct tx_producer *producer)
{
    const struct link_queue *link = producer->connection->link;
    return producer->bytes_in_flight >= UNREAD_RESPONSES_BYTES ||
           ring_unanswered(&producer->ring) >= UNREAD_RESPONSES_MAX || link->backlog.head ||
           link->pool->runtime->now >= producer->reap_by;
}

/*
 * Whether responses are worth reading, and being woken for. Nobody waits for those of a few
 * messages, and reading them would take two cache lines from a peer that is about to reply.
 */
static inline bool tx_producer_awaits_responses(const struct tx_producer *producer)
{
    return ring_unanswered(&producer->ring) > 0 &&
           (producer->urgent_entries > 0 || tx_producer_is_due_to_reap(producer));
}

/*
 * Whether the one urgent response is for a posted message that TCP holds too. It completes nothing
 * before the ACK has come, so it is worth reading but not waking for.
 */
bool tx_producer_awaits_ack_first(const struct tx_producer *producer);

/* Frees what the peer has answered. Returns more than 0 if it did, or if grants came free. */
unsigned tx_producer_reap(struct tx_producer *producer);

#endif
