/* Offers places for a frame that is yet to be seen, and makes a packet of what came. */
#include "link/landing.h"

/* Room for a forwarder's new headers. It also aligns the IP header behind an Ethernet one. */
#define HEADROOM 66

static const size_t rung_sizes[LANDING_RUNGS] = {CLUSTER_MIN, 4 * KIB, 16 * KIB, CLUSTER_MAX};

/* A part of the frame, as offsets from its start. */
struct extent {
    size_t start;
    size_t end;
};

void landing_init(struct landing *landing, struct link_queue *link)
{
    *landing = (struct landing){.link = link};
    link->device->places_payload = true;
}

void landing_destroy(struct landing *landing)
{
    backup_destroy(&landing->backup);
    for (size_t i = 0; i < LANDING_RUNGS; i++) {
        if (landing->rungs[i])
            store_put(landing->rungs[i]);
        landing->rungs[i] = NULL;
    }
}

/* ---- The ladder ---- */

static void raise_ladder(struct landing *landing)
{
    size_t total = 0;
    for (size_t i = 0; i < LANDING_RUNGS; i++) {
        if (!landing->rungs[i])
            landing->rungs[i] = pool_cluster(landing->link->pool, NULL, rung_sizes[i]);
        if (!landing->rungs[i])
            break;
        total += rung_sizes[i];
    }
    landing->room = total ? total - HEADROOM : 0;
}

/* Takes the front of a non-empty extent, as far as it lies on one rung. Returns that rung. */
static size_t next_piece(const struct landing *landing, struct extent *extent,
                         struct dma_segment *piece)
{
    size_t rung = 0;
    size_t offset = HEADROOM + extent->start;
    for (; rung < LANDING_RUNGS - 1 && offset >= rung_sizes[rung]; rung++)
        offset -= rung_sizes[rung];
    piece->data = landing->rungs[rung]->base + offset;
    piece->length = MIN(extent->end - extent->start, rung_sizes[rung] - offset);
    extent->start += piece->length;
    return rung;
}

static size_t offer_ladder(const struct landing *landing, struct extent extent,
                           struct dma_segment *pieces)
{
    size_t count = 0;
    while (extent.start < extent.end)
        next_piece(landing, &extent, &pieces[count++]);
    return count;
}

static bool attach_ladder(const struct landing *landing, struct extent extent, struct chain *chain)
{
    while (extent.start < extent.end) {
        struct dma_segment piece;
        struct store *rung = landing->rungs[next_piece(landing, &extent, &piece)];
        if (!chain_attach(landing->link->pool, chain, rung, piece.data, piece.length))
            return false;
    }
    return true;
}

static void give_up_taken_rungs(struct landing *landing)
{
    for (size_t i = 0; i < LANDING_RUNGS; i++) {
        if (landing->rungs[i] && landing->rungs[i]->references > 1) {
            store_put(landing->rungs[i]);
            landing->rungs[i] = NULL;
        }
    }
}

/* ---- The aim ---- */

/* Cuts the spaces to `limit` bytes in all, and returns how many they then have. */
static size_t narrow_aim(struct stream_expectation *aim, size_t limit)
{
    size_t total = 0;
    size_t count = 0;
    for (; count < aim->space_count && total < limit; count++) {
        aim->spaces[count].length = MIN(aim->spaces[count].length, limit - total);
        total += aim->spaces[count].length;
    }
    aim->space_count = count;
    return total;
}

/* A frame that waits to be coalesced would run handlers between this read and its delivery. */
static bool take_aim(struct landing *landing)
{
    const struct link_queue *link = landing->link;
    return landing->room && link->find_stream && !link->coalescer.held &&
           guess_is_worth_acting_on(&landing->guess) &&
           link->find_stream(link->upper, &landing->guess.key, &landing->aim) &&
           landing->aim.space_count &&
           (landing->aim.is_scratch || backup_reserve(&landing->backup, link->pool));
}

size_t landing_prepare(struct landing *landing, struct dma_segment pieces[LANDING_PIECES_MAX])
{
    raise_ladder(landing);
    if (!take_aim(landing)) {
        landing->aim.space_count = 0;
        return offer_ladder(landing, (struct extent){0, landing->room}, pieces);
    }
    const size_t headers = landing->guess.header_size;
    const size_t reach = guess_reach(&landing->guess);
    const size_t aimed = narrow_aim(&landing->aim, MIN(landing->room - headers, reach));
    if (!landing->aim.is_scratch)
        backup_save(&landing->backup, landing->link->pool, &landing->guess.key, &landing->aim);
    size_t count = offer_ladder(landing, (struct extent){0, headers}, pieces);
    for (size_t i = 0; i < landing->aim.space_count; i++)
        pieces[count++] = landing->aim.spaces[i];
    return count +
           offer_ladder(landing, (struct extent){headers + aimed, landing->room}, pieces + count);
}

/* Undoes what landed, but for the first `accepted` bytes. */
static void restore(struct landing *landing, size_t accepted)
{
    if (!landing->aim.is_scratch)
        backup_restore(&landing->backup, &landing->aim, accepted);
    landing->aim.space_count = 0;
    landing->landed = 0;
}

static void end_lease(struct store *lease)
{
    struct landing *landing = CONTAINER_OF(lease, struct landing, lease);
    if (lease->filled < landing->landed) {
        landing->link->pool->runtime->counters.events[EVENT_AIM_MISSES]++;
        restore(landing, lease->filled);
    }
}

/* Moves what landed to where it would be had there been no aim. */
static void rescue(struct landing *landing)
{
    struct pool *pool = landing->link->pool;
    struct extent extent = {landing->guess.header_size, landing->guess.header_size};
    for (size_t i = 0; i < landing->aim.space_count; i++) {
        const uint8_t *from = landing->aim.spaces[i].data;
        extent.end += landing->aim.spaces[i].length;
        for (struct dma_segment piece; extent.start < extent.end; from += piece.length) {
            next_piece(landing, &extent, &piece);
            copy_payload(pool, COPY_RESCUE, piece.data, from, piece.length);
        }
    }
    pool->runtime->counters.events[EVENT_AIM_MISSES]++;
    restore(landing, 0);
}

static bool attach_landed(struct landing *landing, struct chain *chain)
{
    bool whole = true;
    for (size_t i = 0; whole && i < landing->aim.space_count; i++) {
        const struct dma_segment *space = &landing->aim.spaces[i];
        whole =
            chain_attach(landing->link->pool, chain, &landing->lease, space->data, space->length);
    }
    return whole;
}

/* ---- The frame ---- */

/* Leaves bytes in the caller's buffer only if they claim to belong there. */
static void examine(struct landing *landing, size_t length)
{
    struct guess *guess = &landing->guess;
    const uint8_t *bytes = landing->rungs[0]->base + HEADROOM;
    const bool bare_ip = landing->link->device->bare_ip;
    const size_t available = landing->landed ? guess->header_size : STREAM_HEADERS_MAX;
    struct stream_segment segment;
    bool is_tcp = stream_parse(bytes, available, length, bare_ip, &segment);
    const bool was_right = is_tcp && guess_fits(guess, &segment) &&
                           (!landing->landed || segment.sequence == landing->aim.sequence);
    if (landing->landed && !was_right) {
        rescue(landing);
        is_tcp = is_tcp || stream_parse(bytes, STREAM_HEADERS_MAX, length, bare_ip, &segment);
    }
    guess_score(guess, length, was_right);
    if (is_tcp)
        guess_learn(guess, &segment);
}

static bool attach_frame(struct landing *landing, size_t headers, size_t length,
                         struct chain *chain)
{
    if (!landing->landed)
        return attach_ladder(landing, (struct extent){0, length}, chain);
    return attach_ladder(landing, (struct extent){0, headers}, chain) &&
           attach_landed(landing, chain) &&
           attach_ladder(landing, (struct extent){headers + landing->landed, length}, chain);
}

struct packet *landing_take(struct landing *landing, size_t length)
{
    struct pool *pool = landing->link->pool;
    const size_t headers = landing->guess.header_size;
    landing->landed = narrow_aim(&landing->aim, length - MIN(length, headers));
    if (length >= landing->room) {
        restore(landing, 0);
        packet_drop(pool, NULL, landing->room > CLUSTER_MAX ? DROP_TOO_BIG : DROP_NO_MEMORY);
        return NULL;
    }
    examine(landing, length);
    store_init(&landing->lease, STORE_TRANSIENT, NULL, 0, end_lease);
    struct packet *packet = packet_new(pool);
    if (!packet || !attach_frame(landing, headers, length, &packet->chain)) {
        packet_drop(pool, packet, DROP_NO_MEMORY);
        packet = NULL;
    }
    give_up_taken_rungs(landing);
    store_put(&landing->lease);
    return packet;
}
