/*
 * Collects a guest's datagrams by flow, so that each flow's share a system call.
 *
 * A batch leaves when it is full, or at the end of the loop's round. But if the guest sends on many
 * flows in turn, one round has few datagrams of each. So the batches of fast flows are held for
 * longer, if they are one-way streams or the gateway has fallen behind.
 */
#include "drivers/tap/tap.h"
#include "gateway/udp/state.h"

#define BATCH_BYTES (IP_LENGTH_MAX - IPV6_HEADER_SIZE - UDP_HEADER_SIZE) /* of several */
#define HOLD_TIME MILLISECOND

void send_batch_flush(struct udp_flow *flow)
{
    struct send_batch *batch = &flow->batch;
    struct nat *nat = flow->nat;
    const size_t count = batch->packets.count;
    const size_t bytes = batch->packets.bytes;
    if (!count)
        return;
    udp_flow_touch(flow, true, count);
    if (bytes <= count * STREAM_LENGTH_MAX &&
        stream_meter_add(&nat->outgoing, &flow->binding->run, count, sheaf_now()))
        tap_link_defer_wakeups(stack_link(nat->guest->link), STREAM_POLL_INTERVAL);
    send_to_host(flow);
    list_remove(&batch->node);
    batch->pieces = 0;
    nat_binding_expect_answer(flow->binding);
    struct yielder *yielder = &nat->guest->shard->nat_batches->yielder;
    if (yielder_add(yielder, count, bytes))
        yielder_yield(yielder);
}

static struct udp_flow *first_of(const struct list *batches)
{
    return LIST_FIRST_OF(batches, struct udp_flow, batch.node);
}

static void end_round(struct deferred_work *work)
{
    const struct send_queue *queue = CONTAINER_OF(work, struct send_queue, work);
    for (struct udp_flow *flow; (flow = first_of(&queue->of_round));)
        send_batch_flush(flow);
}

static void release_held(struct timer *timer)
{
    struct nat *nat = CONTAINER_OF(timer, struct nat, send_queue.timer);
    const uint64_t now = loop_now(nat->guest->loop);
    struct udp_flow *flow;
    while ((flow = first_of(&nat->send_queue.held)) && flow->batch.due <= now)
        send_batch_flush(flow);
    if (flow)
        loop_arm_timer(nat->guest->loop, timer, flow->batch.due);
}

void send_queue_init(struct nat *nat)
{
    nat->send_queue = (struct send_queue){.work.run = end_round, .timer.fire = release_held};
    list_init(&nat->send_queue.of_round);
    list_init(&nat->send_queue.held);
}

void send_queue_destroy(struct nat *nat)
{
    deferred_work_cancel(&nat->send_queue.work);
    guest_disarm(nat->guest, &nat->send_queue.timer);
}

static bool is_worth_holding(const struct udp_flow *flow, uint64_t now)
{
    const struct nat *nat = flow->nat;
    const struct stream_run *run = &flow->binding->run;
    if ((list_is_empty(&nat->send_queue.of_round) && list_is_empty(&nat->send_queue.held)) ||
        now > flow->expiry.used + HOLD_TIME / 2)
        return false;
    return (run->is_outgoing && stream_meter_has_stream(&nat->outgoing, run)) ||
           stack_link_status(nat->guest->link).has_more;
}

static void enqueue(struct udp_flow *flow, bool may_hold)
{
    struct send_queue *queue = &flow->nat->send_queue;
    struct sheaf_loop *loop = flow->nat->guest->loop;
    const uint64_t now = loop_now(loop);
    if (!may_hold || !is_worth_holding(flow, now)) {
        list_append(&queue->of_round, &flow->batch.node);
        loop_defer(loop, &queue->work);
        return;
    }
    flow->batch.due = now + HOLD_TIME;
    list_append(&queue->held, &flow->batch.node);
    if (!timer_is_armed(&queue->timer))
        loop_arm_timer(loop, &queue->timer, flow->batch.due);
}

static bool has_room(const struct send_batch *batch, struct header_fields fields, size_t length,
                     size_t pieces)
{
    return batch->fields.hop_limit == fields.hop_limit &&
           batch->fields.traffic_class == fields.traffic_class &&
           batch->fields.fragmenting == fields.fragmenting &&
           batch->packets.bytes + length <= BATCH_BYTES &&
           batch->pieces + pieces <= SEND_BATCH_PIECES;
}

void send_batch_add(struct udp_flow *flow, struct header_fields fields, struct packet *packet)
{
    struct nat *nat = flow->nat;
    struct send_batch *batch = &flow->batch;
    const size_t length = packet->chain.length;
    size_t pieces = 0;
    uint8_t kind = STORE_INLINE; /* of the shortest-lived store */
    for (const struct buf *buf = packet->chain.head; buf; buf = buf->next, pieces++)
        kind = MAX(kind, buf->store->kind);
    if (pieces > SEND_BATCH_PIECES) {
        packet_drop(nat->pool, packet, DROP_TOO_BIG);
        return;
    }
    if (!has_room(batch, fields, length, pieces))
        send_batch_flush(flow);
    /* Frames in the guest's memory take up slots of its ring, so they are not held. */
    if (!batch->packets.count)
        enqueue(flow, kind < STORE_PEER);
    batch->fields = fields;
    batch->pieces += pieces;
    packet_queue_push(&batch->packets, packet);
    if (kind == STORE_TRANSIENT || batch->packets.count == SEND_BATCH_DATAGRAMS ||
        batch->packets.bytes + length > BATCH_BYTES)
        send_batch_flush(flow);
}
