/*
 * Joins the queues of a multi-queue TAP or vhost-user device into one guest.
 *
 * Each queue has a struct guest with a stack of its own, and so can have a thread. The first also
 * serves DHCP and DNS. Linux picks the queue for a frame by a hash that we cannot know, so a frame
 * that belongs to another queue (steering.h) is copied to that one's inbox. That is rare: once we
 * have written a frame of a flow, Linux sends that flow to the same queue, until it is silent for
 * 3 s. Only a flow that is never answered keeps passing through an inbox.
 *
 * A vhost link passes such a frame on by itself, so its inbox takes only what is for every queue.
 */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "api/links.h"
#include "api/stack.h"
#include "gateway/steering.h"
#include "gateway/tcp/relay_table.h"

#define INBOX_SIZE_MIN (16 * KIB)
#define INBOX_SIZE_MAX (2 * MIB)

/* Each frame's struct packet, for its length and offloads, and then its bytes. */
struct inbox {
    uint8_t *bytes;
    size_t length;
    size_t capacity;
};

struct guest_queue {
    struct guest *guest;
    struct link_steering link_steering;
    struct steering steering;
    struct deferred_work announce;
    struct sheaf_wakeup *wakeup;
    pthread_mutex_t mutex; /* for the inbox */
    struct inbox inbox;
};

static bool make_room(struct inbox *inbox, size_t size)
{
    const size_t needed = inbox->length + size;
    if (needed <= inbox->capacity)
        return true;
    const size_t capacity = MIN(MAX(2 * needed, INBOX_SIZE_MIN), INBOX_SIZE_MAX);
    uint8_t *grown = needed <= capacity ? realloc(inbox->bytes, capacity) : NULL;
    if (grown)
        *inbox = (struct inbox){grown, inbox->length, capacity};
    return grown != NULL;
}

static void pass(struct pool *pool, const struct packet *packet, struct guest_queue *to)
{
    struct inbox *inbox = &to->inbox;
    const size_t size = sizeof *packet + packet->chain.length;
    pthread_mutex_lock(&to->mutex);
    const bool was_empty = !inbox->length;
    if (make_room(inbox, size)) {
        uint8_t *place = inbox->bytes + inbox->length;
        memcpy(place, packet, sizeof *packet);
        chain_read(pool, &packet->chain, COPY_FORWARD, place + sizeof *packet,
                   packet->chain.length);
        inbox->length += size;
    } else {
        packet_drop(pool, NULL, DROP_LINK_FULL);
    }
    pthread_mutex_unlock(&to->mutex);
    if (was_empty)
        sheaf_wakeup_send(to->wakeup);
}

static void pass_in_place(const struct guest *from, struct packet *packet, const struct guest *to)
{
    vhost_link_pass(stack_link(from->link), stack_link(to->link));
    packet_free(stack_pool(from->stack), packet);
    if (!workers_may_use(to->loop))
        sheaf_wakeup_send(to->queue->wakeup);
}

static bool steer(struct link_steering *link_steering, struct packet *packet)
{
    struct guest_queue *own = CONTAINER_OF(link_steering, struct guest_queue, link_steering);
    struct pool *pool = stack_pool(own->guest->stack);
    uint8_t headers[STEERING_HEADERS_SIZE];
    const size_t length = MIN(packet->chain.length, sizeof headers);
    chain_peek(&packet->chain, 0, headers, length);
    const unsigned chosen = steering_choose(&own->steering, headers, length);
    if (chosen == own->guest->queue_number)
        return false;
    for (struct guest *other = own->guest->first_queue; other; other = other->next_queue) {
        if (other->queue_number == chosen && other->first_queue->sharing.resize) {
            pass_in_place(own->guest, packet, other);
            return true;
        }
        if (other->queue_number == chosen || (chosen == EVERY_QUEUE && other != own->guest))
            pass(pool, packet, other->queue);
    }
    if (chosen != EVERY_QUEUE)
        packet_free(pool, packet);
    return chosen != EVERY_QUEUE;
}

/* Returns the size of the inbox's entry. */
static size_t take_frame(struct pool *pool, const uint8_t *entry, struct packet_queue *frames)
{
    struct packet original;
    memcpy(&original, entry, sizeof original);
    const size_t length = original.chain.length;
    struct packet *packet = packet_new(pool);
    if (packet) {
        *packet = original;
        packet->chain = (struct chain){0};
    }
    if (packet && chain_write(pool, &packet->chain, NULL, COPY_FORWARD, entry + sizeof original,
                              length) == length)
        packet_queue_push(frames, packet);
    else
        packet_drop(pool, packet, DROP_NO_MEMORY);
    return sizeof original + length;
}

static void empty_inbox(void *context)
{
    struct guest_queue *queue = context;
    struct packet_queue frames = {0};
    pthread_mutex_lock(&queue->mutex);
    const struct inbox inbox = queue->inbox;
    queue->inbox = (struct inbox){0};
    pthread_mutex_unlock(&queue->mutex);
    for (size_t at = 0; at < inbox.length;)
        at += take_frame(stack_pool(queue->guest->stack), inbox.bytes + at, &frames);
    free(inbox.bytes);
    stack_link_input(queue->guest->link, &frames);
}

static void announce(struct deferred_work *work)
{
    const struct guest *first = CONTAINER_OF(work, struct guest_queue, announce)->guest;
    for (struct guest *other = first->next_queue; other; other = other->next_queue) {
        other->addresses[FAMILY_IPV6] = first->addresses[FAMILY_IPV6];
        relays_probe_idle(other->relays);
    }
}

void queues_announce(const struct guest *guest)
{
    if (guest->queue && !guest->queue_number)
        gateway_defer(guest->gateway, &guest->queue->announce);
}

int queues_start(struct guest *guest)
{
    struct guest_queue *made = guest->queue = calloc(1, sizeof *made);
    if (!made)
        return -ENOMEM;
    made->guest = guest;
    made->link_steering.takes = steer;
    made->steering =
        (struct steering){.network = &guest->network, .queue_count = guest->queue_count};
    made->announce.run = announce;
    pthread_mutex_init(&made->mutex, NULL);
    stack_link_set_steering(guest->link, &made->link_steering);
    return sheaf_wakeup_new(guest->loop, empty_inbox, made, &made->wakeup);
}

void queues_free(struct guest *guest)
{
    struct guest_queue *queue = guest->queue;
    if (!queue)
        return;
    stack_link_set_steering(guest->link, NULL);
    deferred_work_cancel(&queue->announce);
    sheaf_wakeup_free(queue->wakeup);
    pthread_mutex_destroy(&queue->mutex);
    free(queue->inbox.bytes);
    free(queue);
    guest->queue = NULL;
}

struct guest *queues_find_port(struct guest *first, uint16_t guest_port)
{
    struct guest *guest = first;
    while (guest && guest->queue_number != steering_queue_of_port(guest_port, first->queue_count))
        guest = guest->next_queue;
    return guest;
}
