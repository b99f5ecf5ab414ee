#include "tcp/scoreboard.h"

#include "tcp/segment.h"

#define HINT_STEPS 4

void scoreboard_init(struct scoreboard *scoreboard, struct slab *bursts, uint32_t start,
                     uint64_t now)
{
    *scoreboard = (struct scoreboard){.slab = bursts,
                                      .highest_delivered = start,
                                      .began_at = now,
                                      .delivered_at = now,
                                      .first_sent_at = now};
    list_init(&scoreboard->in_flight);
    list_init(&scoreboard->lost);
}

void scoreboard_clear(struct scoreboard *scoreboard)
{
    while (scoreboard->bursts.first)
        scoreboard_remove(scoreboard, burst_of(scoreboard->bursts.first));
}

void scoreboard_append(struct scoreboard *scoreboard, struct burst *burst)
{
    burst->state = BURST_IN_FLIGHT;
    tree_insert_after(&scoreboard->bursts, scoreboard->bursts.last, &burst->node);
    list_append(&scoreboard->in_flight, &burst->queue);
    scoreboard->bytes[BURST_IN_FLIGHT] += burst_length(burst);
    scoreboard->burst_count++;
}

static void forget(struct scoreboard *scoreboard, struct burst *burst)
{
    if (scoreboard->hint == burst)
        scoreboard->hint = NULL;
    list_remove(&burst->queue);
    tree_remove(&scoreboard->bursts, &burst->node);
    scoreboard->burst_count--;
    slab_put(scoreboard->slab, burst);
}

void scoreboard_remove(struct scoreboard *scoreboard, struct burst *burst)
{
    scoreboard->bytes[burst->state] -= burst_length(burst);
    forget(scoreboard, burst);
}

void scoreboard_trim(struct scoreboard *scoreboard, struct burst *first, uint32_t start)
{
    scoreboard->bytes[first->state] -= start - first->start;
    first->start = start;
}

struct burst *scoreboard_split(struct scoreboard *scoreboard, struct burst *burst, uint32_t at)
{
    struct burst *later = slab_get(scoreboard->slab);
    if (!later)
        return NULL;
    *later = *burst;
    later->start = at;
    burst->end = at;
    cursor_advance(&later->mark, burst_length(burst));
    tree_insert_after(&scoreboard->bursts, &burst->node, &later->node);
    if (list_is_linked(&burst->queue))
        list_insert_after(&burst->queue, &later->queue);
    scoreboard->burst_count++;
    return later;
}

struct burst *scoreboard_find(const struct scoreboard *scoreboard, uint32_t number)
{
    struct burst *burst = scoreboard->hint;
    if (burst && !before(number, burst->start)) {
        for (unsigned step = 0; step < HINT_STEPS; step++) {
            if (before(number, burst->end))
                return burst;
            burst = burst_of(tree_next(&burst->node));
        }
    }
    burst = burst_of(scoreboard->bursts.root);
    while (!within(number, burst->start, burst->end - 1))
        burst = burst_of(burst->node.child[after(number, burst->start)]);
    return burst;
}

static void set_state(struct scoreboard *scoreboard, struct burst *burst, enum burst_state state)
{
    scoreboard->bytes[burst->state] -= burst_length(burst);
    scoreboard->bytes[state] += burst_length(burst);
    burst->state = (uint8_t)state;
    list_remove(&burst->queue);
}

/* A first loss belongs at the end of the list and a repeated one near its front. */
void scoreboard_mark_lost(struct scoreboard *scoreboard, struct burst *burst)
{
    set_state(scoreboard, burst, BURST_LOST);
    if (list_is_empty(&scoreboard->lost) ||
        before(CONTAINER_OF(list_last(&scoreboard->lost), struct burst, queue)->start,
               burst->start)) {
        list_append(&scoreboard->lost, &burst->queue);
        return;
    }
    struct list_node *node = list_first(&scoreboard->lost);
    while (before(CONTAINER_OF(node, struct burst, queue)->start, burst->start))
        node = node->next;
    list_insert_after(node->previous, &burst->queue);
}

void scoreboard_mark_resent(struct scoreboard *scoreboard, struct burst *burst)
{
    set_state(scoreboard, burst, BURST_IN_FLIGHT);
    list_append(&scoreboard->in_flight, &burst->queue);
    burst->resent = true;
    burst->probes_mtu = false;
}

struct burst *scoreboard_mark_sacked(struct scoreboard *scoreboard, struct burst *burst)
{
    set_state(scoreboard, burst, BURST_SACKED);
    struct burst *next = burst_of(tree_next(&burst->node));
    if (next && next->state == BURST_SACKED) {
        burst->end = next->end;
        forget(scoreboard, next);
    }
    struct burst *previous = burst_of(tree_previous(&burst->node));
    if (previous && previous->state == BURST_SACKED) {
        previous->end = burst->end;
        forget(scoreboard, burst);
        burst = previous;
    }
    scoreboard->hint = burst;
    return burst;
}

void scoreboard_mark_all_lost(struct scoreboard *scoreboard)
{
    struct burst *burst = burst_of(scoreboard->bursts.first);
    const bool reneged = burst->state == BURST_SACKED;
    for (; burst; burst = burst_of(tree_next(&burst->node))) {
        if (burst->state == BURST_SACKED && !reneged)
            continue;
        set_state(scoreboard, burst, BURST_LOST);
        list_append(&scoreboard->lost, &burst->queue);
    }
    memset(scoreboard->sack_cache, 0, sizeof scoreboard->sack_cache);
    scoreboard->duplicate_acks = 0;
}

void scoreboard_unmark_lost(struct scoreboard *scoreboard)
{
    struct list_node *node = NULL;
    while ((node = list_last(&scoreboard->lost))) {
        set_state(scoreboard, CONTAINER_OF(node, struct burst, queue), BURST_IN_FLIGHT);
        list_prepend(&scoreboard->in_flight, node);
    }
}

static uint32_t listed_bytes(const struct list *list, enum burst_state state)
{
    uint32_t bytes = 0;
    LIST_EACH (node, list) {
        const struct burst *burst = CONTAINER_OF(node, struct burst, queue);
        bytes += burst->state == state ? burst_length(burst) : UINT32_MAX / 2;
    }
    return bytes;
}

const char *scoreboard_audit(const struct scoreboard *scoreboard, uint32_t start, uint32_t end,
                             const struct chain *queue)
{
    uint32_t bytes[BURST_STATE_COUNT] = {0};
    uint32_t count = 0;
    struct cursor mark = chain_start(queue);
    size_t left = queue->length;
    if (!tree_is_valid(&scoreboard->bursts))
        return "the scoreboard's tree is broken";
    for (const struct tree_node *node = scoreboard->bursts.first; node; node = tree_next(node)) {
        const struct burst *burst = burst_of(node);
        if (burst->start != start || !after(burst->end, start))
            return "the scoreboard's bursts do not tile";
        if (left && (burst->mark.buf != mark.buf || burst->mark.at != mark.at))
            return "a burst's mark is misplaced";
        const size_t length = MIN(burst_length(burst), left);
        if (length)
            cursor_advance(&mark, length);
        left -= length;
        bytes[burst->state] += burst_length(burst);
        start = burst->end;
        count++;
    }
    if (start != end || count != scoreboard->burst_count ||
        memcmp(bytes, scoreboard->bytes, sizeof bytes) != 0)
        return "the scoreboard's totals are wrong";
    if (listed_bytes(&scoreboard->in_flight, BURST_IN_FLIGHT) != bytes[BURST_IN_FLIGHT] ||
        listed_bytes(&scoreboard->lost, BURST_LOST) != bytes[BURST_LOST])
        return "a burst is on the wrong list";
    return NULL;
}
