/*
 * Each wire-sized packet gets its verdict and its due time as it arrives, so the bottleneck needs
 * no queue, only the time at which it will be idle. Packets that are on time and packets that are
 * reordered each have a delay line. Due times never decrease within a line, so both are plain FIFO
 * queues under one timer.
 */
#include "link/impair.h"

#include <errno.h>

#include "base/prng.h"
#include "buf/copy_out.h"
#include "link/internal.h"
#include "link/offload.h"

#define BIT_NANOSECONDS (8 * SECOND) /* divided by a rate, the time that a byte takes */
#define IDLE_ENTRIES 32768

struct entry {
    struct list_node node;
    struct packet *packet;
    uint64_t due;
};

enum verdict {
    VERDICT_ON_TIME,
    VERDICT_LATE,
    VERDICT_DROPPED,
};

struct impairment {
    struct link_queue *link;
    struct impair_settings settings;
    struct prng prng;
    uint64_t longest_wait;              /* the queue's size, as time at the bottleneck */
    uint64_t idle_at;                   /* when the bottleneck will have sent all that it took */
    uint64_t remainder;                 /* the part of a nanosecond after that, times the rate */
    struct list lines[VERDICT_DROPPED]; /* one for each verdict but the last */
    size_t held_bytes;
    size_t held_frames;
    struct slab entries;
    struct timer timer;
};

/* Consecutive segments of one frame that share a verdict. They leave when the last is due. */
struct run {
    enum verdict verdict;
    size_t first;
    size_t count;
    uint64_t first_due;
    uint64_t due;
};

static struct runtime *runtime_of(const struct impairment *impairment)
{
    return impairment->link->pool->runtime;
}

/* False if the queue is full. Otherwise `*sent` is when the packet's last bit has passed. */
static bool pass_bottleneck(struct impairment *impairment, size_t size, uint64_t *sent)
{
    const uint64_t rate = impairment->settings.rate;
    const uint64_t now = runtime_of(impairment)->now;
    *sent = now;
    if (!rate)
        return true;
    if (impairment->idle_at < now) {
        impairment->idle_at = now;
        impairment->remainder = 0;
    }
    const uint64_t work = size * BIT_NANOSECONDS + impairment->remainder;
    *sent = impairment->idle_at + work / rate;
    if (impairment->idle_at > now && *sent - now > impairment->longest_wait)
        return false;
    impairment->idle_at = *sent;
    impairment->remainder = work % rate;
    return true;
}

static bool happens(struct impairment *impairment, uint32_t chance)
{
    return chance && prng_below(&impairment->prng, IMPAIR_CERTAIN) < chance;
}

/* Decides on one wire-sized packet, and counts it if it is dropped. */
static enum verdict decide(struct impairment *impairment, size_t size, uint64_t *due)
{
    struct pool *pool = impairment->link->pool;
    /* Both are drawn first, so that the choices for a given seed do not depend on timing. */
    const bool lost = happens(impairment, impairment->settings.loss);
    const bool late = happens(impairment, impairment->settings.reorder);
    if (!pass_bottleneck(impairment, size, due) || impairment->held_bytes >= IMPAIR_HELD_BYTES ||
        impairment->held_frames >= IMPAIR_HELD_FRAMES) {
        packet_drop(pool, NULL, DROP_IMPAIR_QUEUE);
        return VERDICT_DROPPED;
    }
    if (lost) {
        packet_drop(pool, NULL, DROP_IMPAIR_LOSS);
        return VERDICT_DROPPED;
    }
    *due += impairment->settings.delay;
    if (!late)
        return VERDICT_ON_TIME;
    const uint64_t rate = impairment->settings.rate;
    const uint64_t bytes = (uint64_t)IMPAIR_REORDER_PACKETS * impairment->link->device->caps.mtu;
    *due += MAX(IMPAIR_REORDER_TIME, rate ? bytes * BIT_NANOSECONDS / rate : 0);
    return VERDICT_LATE;
}

/* Takes the packet, which is NULL if there was no memory for it. */
static void hold(struct impairment *impairment, struct packet *packet, enum verdict verdict,
                 uint64_t due)
{
    struct pool *pool = impairment->link->pool;
    const bool is_ours = packet && chain_copy_out(pool, &packet->chain);
    struct entry *entry = is_ours ? slab_get(&impairment->entries) : NULL;
    if (!entry) {
        packet_drop(pool, packet, DROP_NO_MEMORY);
        return;
    }
    struct list *line = &impairment->lines[verdict];
    /* Settings that shorten the path do not let a packet pass those under way. */
    if (!list_is_empty(line))
        due = MAX(due, LIST_LAST_OF(line, struct entry, node)->due);
    *entry = (struct entry){.packet = packet, .due = due};
    list_append(line, &entry->node);
    impairment->held_bytes += packet->chain.length;
    impairment->held_frames++;
    if (!timer_is_armed(&impairment->timer) || due < impairment->timer.deadline)
        timer_arm(&pool->runtime->timers, &impairment->timer, due);
}

static void hold_run(struct impairment *impairment, struct gso *gso, const struct run *run)
{
    if (run->verdict != VERDICT_DROPPED)
        hold(impairment, gso_segment(impairment->link->pool, gso, run->first, run->count),
             run->verdict, run->due);
}

static void add_large(struct impairment *impairment, struct packet *frame)
{
    struct pool *pool = impairment->link->pool;
    struct run run = {.verdict = VERDICT_DROPPED};
    struct gso gso;
    if (!gso_init(&gso, frame, impairment->link->device->bare_ip)) {
        packet_drop(pool, frame, DROP_BAD_OFFLOAD);
        return;
    }
    for (size_t i = 0; i < gso.segments; i++) {
        const size_t left = gso.payload_size - i * frame->segment_size;
        uint64_t due;
        const enum verdict verdict =
            decide(impairment, gso.header_size + MIN(left, frame->segment_size), &due);
        if (verdict != run.verdict || due - run.first_due > IMPAIR_QUANTUM) {
            hold_run(impairment, &gso, &run);
            run = (struct run){.verdict = verdict, .first = i, .first_due = due};
        }
        run.count++;
        run.due = due;
    }
    if (run.count == gso.segments && run.verdict != VERDICT_DROPPED) {
        hold(impairment, frame, run.verdict, run.due);
        return;
    }
    hold_run(impairment, &gso, &run);
    packet_free(pool, frame);
}

void impairment_add(struct impairment *impairment, struct packet *packet)
{
    if (packet->segment_size) {
        add_large(impairment, packet);
        return;
    }
    uint64_t due;
    const enum verdict verdict = decide(impairment, packet->chain.length, &due);
    if (verdict == VERDICT_DROPPED)
        packet_free(impairment->link->pool, packet);
    else
        hold(impairment, packet, verdict, due);
}

/* The entry that is due first, or NULL. */
static struct entry *earliest(const struct impairment *impairment)
{
    struct entry *on_time = LIST_FIRST_OF(&impairment->lines[VERDICT_ON_TIME], struct entry, node);
    struct entry *late = LIST_FIRST_OF(&impairment->lines[VERDICT_LATE], struct entry, node);
    return !on_time || (late && late->due < on_time->due) ? late : on_time;
}

static struct packet *dequeue(struct impairment *impairment)
{
    struct entry *entry = earliest(impairment);
    struct packet *packet = entry->packet;
    struct list *late = &impairment->lines[VERDICT_LATE];
    list_pop(&entry->node == list_first(late) ? late : &impairment->lines[VERDICT_ON_TIME]);
    slab_put(&impairment->entries, entry);
    impairment->held_bytes -= packet->chain.length;
    impairment->held_frames--;
    return packet;
}

static bool can_dequeue(struct impairment *impairment)
{
    const struct entry *entry = earliest(impairment);
    return entry && entry->due <= runtime_of(impairment)->now &&
           link_backlog_is_short(impairment->link);
}

void impairment_flush(struct impairment *impairment)
{
    struct runtime *runtime = runtime_of(impairment);
    struct link_queue *link = impairment->link;
    if (!link->backlog.head && !can_dequeue(impairment))
        return;
    do {
        /* They are checked again, because the device's capabilities may have changed. */
        while (can_dequeue(impairment))
            backlog_add(link, dequeue(impairment));
        if (link->backlog.head)
            backlog_transmit(link);
    } while (can_dequeue(impairment));

    /* What is due now waits for the flush that follows the driver's next progress. */
    const struct entry *next = earliest(impairment);
    timer_arm(&runtime->timers, &impairment->timer,
              next && next->due > runtime->now ? next->due : NEVER);
}

static void on_timer(struct timer *timer)
{
    impairment_flush(CONTAINER_OF(timer, struct impairment, timer));
}

bool impairment_holds_frames(const struct impairment *impairment)
{
    return impairment->held_frames > 0;
}

void impairment_drop_all(struct impairment *impairment)
{
    while (earliest(impairment))
        packet_drop(impairment->link->pool, dequeue(impairment), DROP_LINK_DOWN);
    timer_cancel(&runtime_of(impairment)->timers, &impairment->timer);
    impairment->idle_at = 0;
}

void impairment_free(struct impairment *impairment)
{
    slab_destroy(&impairment->entries);
    memory_release(&runtime_of(impairment)->memory, impairment, sizeof *impairment);
}

static uint64_t longest_wait(const struct impair_settings *settings)
{
    if (!settings->rate)
        return 0;
    if (settings->queue)
        return MIN(settings->queue, IMPAIR_HELD_BYTES) * BIT_NANOSECONDS / settings->rate;
    return MAX(2 * settings->delay, IMPAIR_QUEUE_MIN * BIT_NANOSECONDS / settings->rate);
}

int link_impair(struct link_queue *link, const struct impair_settings *settings)
{
    struct memory *memory = &link->pool->runtime->memory;
    struct impairment *impairment = link->impairment;
    if (settings->delay > IMPAIR_DELAY_MAX || settings->loss > IMPAIR_CERTAIN ||
        settings->reorder > IMPAIR_CERTAIN)
        return -EINVAL;
    if (!impairment) {
        if (!settings->delay && !settings->rate && !settings->loss && !settings->reorder)
            return 0;
        impairment = memory_allocate(memory, sizeof *impairment);
        if (!impairment)
            return -ENOMEM;
        impairment->link = link;
        list_init(&impairment->lines[VERDICT_ON_TIME]);
        list_init(&impairment->lines[VERDICT_LATE]);
        impairment->timer.fire = on_timer;
        slab_init(&impairment->entries, memory, sizeof(struct entry), IDLE_ENTRIES);
        link->impairment = impairment;
    }
    impairment->settings = *settings;
    impairment->prng.state = settings->seed;
    impairment->longest_wait = longest_wait(settings);
    impairment->remainder = 0;
    return 0;
}
