/*
 * Decides when an open relay is finished, and closes it. An error on one side reaches the other
 * side only after the bytes that preceded it.
 */
#include <errno.h>

#include "gateway/tcp/relay.h"

#define DRAIN_WINDOW (256 * KIB)

/*
 * A guest may be blocked in a write to a peer that has reset, and so never read what precedes the
 * reset. After a while its bytes are discarded. Once that is more than any send buffer holds, it
 * gets the reset.
 */
#define STUCK_TIME SECOND
#define DISCARD_MAX (16 * MIB)

/* Empties the stack's queue into the lingering socket, if there is one. */
static void take_from_guest(struct relay *relay)
{
    struct sheaf_span spans[HOST_SPANS_MAX];
    int count;
    while ((count = sheaf_peek(relay->socket, spans, HOST_SPANS_MAX)) > 0) {
        size_t length = 0;
        for (int i = 0; i < count; i++)
            length += spans[i].length;
        if (relay->linger) {
            linger_write(relay->linger, spans, (size_t)count);
            relay->flow.bytes_out += length;
        }
        sheaf_consume(relay->socket, length);
    }
    relay->guest_ended |= relay->linger && count == 0;
}

static bool start_lingering(struct relay *relay)
{
    struct gateway *gateway = relay->relays->gateway;
    const struct linger_label label = {relay->flow.peer, relay->flow.guest_number};
    if (relay->linger)
        return true;
    if (relay->relays->handshake.relay == relay)
        handshake_finish(relay->relays);
    relay_reset_low_water(relay);
    relay->linger = linger_new(&relay->relays->guest->shard->lingers, relay->fd, &label);
    if (!relay->linger) {
        gateway->has_lost_bytes = true;
        gateway_report_once(
            gateway,
            "cannot deliver the last bytes of a connection: out of memory; check 'ulimit -v'");
        return false;
    }
    fair_share_take(&gateway->descriptors, label.guest_number);
    poller_remove(relay->relays->guest->loop->poller, &relay->watch);
    relay->fd = -1;
    relay->host_readable = relay->host_writable = false;
    list_remove(&relay->batch_node);
    return true;
}

static void reset_both(struct relay *relay, int error)
{
    if (relay->guest_ended)
        host_socket_reset_on_close(relay->fd, true);
    relay_close(relay, error);
}

void relay_abandon(struct relay *relay, int error)
{
    if (relay->phase != RELAY_OPEN || relay->host_error || !start_lingering(relay)) {
        reset_both(relay, relay->host_error ? relay->host_error : error);
        return;
    }
    take_from_guest(relay);
    /* A program that closed its socket and missed nothing has not failed. */
    const bool is_clean = relay->guest_ended && !relay->guest_missed_bytes && !relay->bytes_held;
    linger_end(relay->linger,
               (relay->guest_ended ? LINGER_FIN : 0U) | (is_clean ? 0U : LINGER_RESET));
    sheaf_abort(relay->socket);
    relay->socket = NULL;
    relay_close(relay, is_clean ? 0 : error);
}

static void drain(struct deferred_work *work)
{
    struct relay *relay = CONTAINER_OF(work, struct relay, work);
    take_from_guest(relay);
    if (relay->guest_ended || relay->guest_error)
        relay_abandon(relay, relay->guest_error ? relay->guest_error : -ECONNABORTED);
}

void relay_drain(struct relay *relay)
{
    if (relay->linger || relay->phase != RELAY_OPEN || relay->host_error || !start_lingering(relay))
        return;
    deferred_work_cancel(&relay->queued_work);
    relay->work.run = drain;
    relay_release_window(relay, DRAIN_WINDOW);
    relay_wake(relay);
}

static bool is_guest_stuck(struct relay *relay)
{
    const struct guest *guest = relay->relays->guest;
    const uint64_t progress = relay->flow.bytes_in + relay->bytes_held;
    if (!relay->progress_at || progress != relay->progress) {
        relay->progress = progress;
        relay->progress_at = loop_now(guest->loop);
    }
    if (loop_now(guest->loop) >= relay->progress_at + STUCK_TIME)
        return true;
    guest_arm(guest, &relay->timer, STUCK_TIME);
    return false;
}

static void pass_host_error(struct relay *relay)
{
    bool has_more = !relay->guest_error && (!relay->host_drained || relay->bytes_held);
    if (has_more && !relay->guest_ended && is_guest_stuck(relay)) {
        relay_release_window(relay, DRAIN_WINDOW);
        take_from_guest(relay);
        has_more = relay_bytes_for_host(relay) <= DISCARD_MAX;
    }
    if (!has_more)
        reset_both(relay, relay->host_error);
}

void relay_check_end(struct relay *relay)
{
    /* After the guest's FIN has been passed on, a hang-up is usually just the peer's FIN. */
    if (relay->host_hung_up && (!relay->guest_ended || relay->guest_error)) {
        relay->host_hung_up = false;
        relay_note_host_error(relay, -host_socket_get(relay->fd, SO_ERROR));
    }
    if (relay->host_error) {
        pass_host_error(relay);
    } else if (relay->guest_error) {
        relay_abandon(relay, relay->guest_error);
    } else if (relay->guest_ended && relay->host_drained && !relay->bytes_held) {
        if (relay->flow.bytes_out && host_socket_queued(relay->fd, SIOCOUTQ) &&
            start_lingering(relay))
            linger_end(relay->linger, LINGER_FIN);
        relay_close(relay, 0);
    } else if (relay->guest_ended && relay->host_drained) {
        (void)shutdown(relay->fd, SHUT_WR); /* the close waits for the guest's acknowledgement */
    }
}
