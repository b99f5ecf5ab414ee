/*
 * The scoreboard tracks what was sent and is not acknowledged yet. Its unit is the burst: a range
 * of sequence numbers that were sent together and are in the same state. Each burst points to its
 * first byte in the send queue, so retransmitting it needs no search. A connection has a scoreboard
 * only while data is outstanding.
 */
#ifndef TCP_SCOREBOARD_H
#define TCP_SCOREBOARD_H

#include "base/avl_tree.h"
#include "buf/chain.h"
#include "wire/tcp.h"

enum burst_state {
    BURST_IN_FLIGHT,
    BURST_LOST,   /* and not sent again yet */
    BURST_SACKED, /* adjacent bursts in this state are merged */
    BURST_STATE_COUNT,
};

/* The state of delivery when a burst was sent, from which its ACK yields a rate sample. */
struct send_stamp {
    uint64_t at;
    uint64_t delivered;
    uint64_t delivered_at;
    uint64_t first_sent_at; /* when the most recently delivered burst had been sent */
    uint32_t order;         /* counts transmissions, since several share one time */
    bool app_limited;
};

struct burst {
    struct tree_node node;
    struct list_node queue; /* on `in_flight` or `lost` */
    uint32_t start;
    uint32_t end; /* a FIN is the last number of the last burst */
    struct cursor mark;
    struct send_stamp sent;
    uint8_t state; /* enum burst_state */
    bool resent;
    bool probes_mtu;
};

#define SACK_CACHE_SIZE 3

struct scoreboard {
    struct slab *slab;
    struct tree bursts;    /* in sequence order */
    struct list in_flight; /* in the order of sending */
    struct list lost;      /* in sequence order */
    struct burst *hint;    /* near which the next SACK is likely to fall, or NULL */
    uint32_t bytes[BURST_STATE_COUNT];
    uint32_t burst_count;
    uint32_t next_order;
    struct sack_block sack_cache[SACK_CACHE_SIZE];
    uint32_t duplicate_acks; /* take the place of SACKs if the peer has none */

    /* RACK (RFC 8985): the latest transmission that is known to have arrived. */
    bool rack_is_set;
    uint32_t rack_order;
    uint32_t rack_end;
    uint64_t rack_rtt;
    uint32_t highest_delivered;
    bool reorder_timer; /* DEADLINE_RACK_TLP is RACK's and not a tail loss probe's */
    bool probed_tail;

    /* Recovery, with proportional rate reduction (RFC 9937). */
    uint8_t ca_state; /* enum ca_state */
    bool loss_pending;
    uint32_t loss_end;
    uint32_t recovery_end;
    uint32_t recovery_flight_size;
    uint64_t prr_delivered;
    uint64_t prr_out;

    uint64_t began_at;
    uint64_t delivered_at;
    uint64_t first_sent_at;
};

static inline struct burst *burst_of(const struct tree_node *node)
{
    return node ? CONTAINER_OF(node, struct burst, node) : NULL;
}

static inline uint32_t burst_length(const struct burst *burst)
{
    return burst->end - burst->start;
}

void scoreboard_init(struct scoreboard *scoreboard, struct slab *bursts, uint32_t start,
                     uint64_t now);
void scoreboard_clear(struct scoreboard *scoreboard);

/* Takes a burst from the slab, with its range and mark set, as the last and newest. */
void scoreboard_append(struct scoreboard *scoreboard, struct burst *burst);
void scoreboard_remove(struct scoreboard *scoreboard, struct burst *burst);

/* Removes the numbers before `start` from the first burst. The caller moves its mark. */
void scoreboard_trim(struct scoreboard *scoreboard, struct burst *first, uint32_t start);

/* Cuts a burst at a number inside it and returns the later part, or NULL without memory. */
struct burst *scoreboard_split(struct scoreboard *scoreboard, struct burst *burst, uint32_t at);

/* The burst that holds an outstanding number. */
struct burst *scoreboard_find(const struct scoreboard *scoreboard, uint32_t number);

void scoreboard_mark_lost(struct scoreboard *scoreboard, struct burst *burst);
void scoreboard_mark_resent(struct scoreboard *scoreboard, struct burst *burst);

/* Returns the burst that contains it after merging. */
struct burst *scoreboard_mark_sacked(struct scoreboard *scoreboard, struct burst *burst);

/* Marks all that is in flight as lost, and also what was SACKed if the peer has reneged. */
void scoreboard_mark_all_lost(struct scoreboard *scoreboard);

/* Marks what was thought lost, and is not retransmitted yet, as in flight again. */
void scoreboard_unmark_lost(struct scoreboard *scoreboard);

const char *scoreboard_audit(const struct scoreboard *scoreboard, uint32_t start, uint32_t end,
                             const struct chain *queue);

#endif
