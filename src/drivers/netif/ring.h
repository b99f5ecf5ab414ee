/* The layout of Xen's netif rings, byte for byte, and the indices that one end keeps of a ring. */
#ifndef DRIVERS_NETIF_RING_H
#define DRIVERS_NETIF_RING_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/util.h"

#define NETIF_PAGE ((size_t)4096)
#define RING_SLOTS 256U

/* Data slots in a packet. */
#define NETIF_SLOTS_SENT 18     /* what every peer accepts */
#define NETIF_SLOTS_ACCEPTED 19 /* what Linux accepts */
#define NETIF_SLOTS_ANSWERED 21 /* up to here they get an error, and more close the link */

#define NETIF_FRAME_MIN 14 /* an Ethernet header, which must lie in the first slot */

/* The two checksum bits swap places between the rings. */
enum slot_flag {
    TX_CHECKSUM_BLANK = 0x1,
    TX_DATA_VALIDATED = 0x2,
    RX_DATA_VALIDATED = 0x1,
    RX_CHECKSUM_BLANK = 0x2,
    SLOT_MORE_DATA = 0x4,
    SLOT_EXTRA_INFO = 0x8,
    TX_SIZE_HIGH = 0xff00, /* with BIG TCP, bits 16 to 23 of the slot's size */
};

enum slot_status {
    STATUS_DROPPED = -2,
    STATUS_ERROR = -1,
    STATUS_OKAY = 0,
    STATUS_NULL = 1, /* answers an extra */
};

enum extra_type {
    EXTRA_GSO = 1,
    EXTRA_MULTICAST_ADD = 2,
    EXTRA_MULTICAST_DELETE = 3,
    EXTRA_HASH = 4,
};

#define EXTRA_MORE 0x1

enum gso_type {
    GSO_TCP_IPV4 = 1,
    GSO_TCP_IPV6 = 2,
};

struct extra_info {
    uint8_t type;
    uint8_t flags;
    uint16_t gso_size;
    uint8_t gso_type;
    uint8_t pad;
    uint16_t gso_features;
};

struct tx_request {
    uint32_t grant;
    uint16_t offset;
    uint16_t flags;
    uint16_t id;
    uint16_t size; /* in a packet's first slot: of the whole packet */
};

static inline void tx_request_set_size(struct tx_request *request, size_t size)
{
    request->size = (uint16_t)size;
    request->flags =
        (uint16_t)((request->flags & ~(size_t)TX_SIZE_HIGH) | (size >> 8 & TX_SIZE_HIGH));
}

struct tx_response {
    uint16_t id;
    int16_t status;
};

struct rx_request {
    uint16_t id;
    uint16_t pad;
    uint32_t grant;
};

struct rx_response {
    uint16_t id;
    uint16_t offset;
    uint16_t flags;
    int16_t status; /* the slot's length, or an error */
};

union tx_slot {
    struct tx_request request;
    struct tx_response response;
    struct extra_info extra;
    uint32_t words[3];
};

union rx_slot {
    struct rx_request request;
    struct rx_response response;
    struct extra_info extra;
    uint64_t word;
};

struct ring_index {
    _Atomic uint32_t produced;
    _Atomic uint32_t event; /* its consumer wants an event once `produced` reaches this */
};

struct ring_page {
    struct ring_index requests;
    struct ring_index responses;
    uint8_t pad[48];
    union {
        union tx_slot tx[RING_SLOTS];
        union rx_slot rx[RING_SLOTS];
    };
    uint8_t gap[CACHE_LINE];
    /* With run slots, the responses' index lies here, so that each end writes a line of its own. */
    struct ring_index responses_apart;
};

_Static_assert(offsetof(struct ring_page, responses_apart) == 3200, "it starts a pair of lines");

/* The indices wrap around. Only these private copies are trusted, whatever the page says. */
struct ring {
    struct ring_page *page;
    struct ring_index *out;
    struct ring_index *in;
    uint32_t lead; /* how far the peer may run ahead of what we published */
    uint32_t produced;
    uint32_t published;
    uint32_t consumed;
    uint32_t seen;    /* the peer's index when we last looked */
    uint32_t channel; /* for its events, where a transport has several */
};

/* Each queue has a channel for its transmit ring, then one for its receive ring. */
static inline uint32_t ring_channel(size_t queue, bool is_receive_ring)
{
    return 2 * (uint32_t)queue + is_receive_ring;
}

/* The end that makes requests, on a zeroed page. */
static inline void ring_create(struct ring *ring, void *memory, bool apart)
{
    struct ring_page *page = memory;
    *ring = (struct ring){.page = page, .out = &page->requests};
    ring->in = apart ? &page->responses_apart : &page->responses;
    atomic_store(&ring->out->event, 1);
    atomic_store(&ring->in->event, 1);
}

/* The end that responds. It resumes after the last response. */
static inline void ring_attach(struct ring *ring, void *memory, bool apart)
{
    struct ring_page *page = memory;
    *ring = (struct ring){.page = page, .in = &page->requests, .lead = RING_SLOTS};
    ring->out = apart ? &page->responses_apart : &page->responses;
    ring->produced = atomic_load(&ring->out->produced);
    ring->published = ring->consumed = ring->seen = ring->produced;
}

static inline uint32_t ring_unread(const struct ring *ring)
{
    return ring->seen - ring->consumed;
}

/* For the end that makes requests. */
static inline uint32_t ring_unanswered(const struct ring *ring)
{
    return ring->produced - ring->consumed;
}

/* Shows the peer what was produced. Returns whether it asked for an event. */
static inline bool ring_publish(struct ring *ring)
{
    const uint32_t fresh = ring->produced - ring->published;
    if (fresh == 0)
        return false;
    ring->published = ring->produced;
    atomic_store(&ring->out->produced, ring->produced);
    return ring->produced - atomic_load(&ring->out->event) < fresh;
}

/* Asks for a wake-up at the next slot. Returns false if that slot is there already. */
static inline bool ring_arm(struct ring *ring)
{
    atomic_store(&ring->in->event, ring->seen + 1);
    return atomic_load(&ring->in->produced) == ring->seen;
}

static inline void ring_disarm(struct ring *ring)
{
    atomic_store_explicit(&ring->in->event, ring->consumed, memory_order_relaxed);
}

/* Reads are volatile, so that the compiler cannot fetch a field again after it was checked. */
static inline union tx_slot ring_read_tx(const struct ring *ring, uint32_t index)
{
    const volatile uint32_t *words = ring->page->tx[index % RING_SLOTS].words;
    return (union tx_slot){.words = {words[0], words[1], words[2]}};
}

static inline struct tx_response ring_read_tx_response(const struct ring *ring, uint32_t index)
{
    const volatile uint32_t *words = ring->page->tx[index % RING_SLOTS].words;
    return (union tx_slot){.words = {words[0]}}.response;
}

static inline union rx_slot ring_read_rx(const struct ring *ring, uint32_t index)
{
    const volatile uint64_t *word = &ring->page->rx[index % RING_SLOTS].word;
    return (union rx_slot){.word = *word};
}

static inline union tx_slot *ring_produce_tx(struct ring *ring)
{
    return &ring->page->tx[ring->produced++ % RING_SLOTS];
}

static inline union rx_slot *ring_produce_rx(struct ring *ring)
{
    return &ring->page->rx[ring->produced++ % RING_SLOTS];
}

/* Starts fetching `count` transmit slots, so that their misses overlap. We write them next. */
static inline void ring_prefetch_tx(const struct ring *ring, uint32_t index, uint32_t count)
{
    for (uint32_t i = 0; i < count; i += (uint32_t)(CACHE_LINE / sizeof(union tx_slot)))
        PREFETCH_TO_WRITE(&ring->page->tx[(index + i) % RING_SLOTS]);
}

#endif
