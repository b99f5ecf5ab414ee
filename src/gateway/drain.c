/* Implements the calls with which a caller drains the guests' TCP connections before it exits. */
#include "api/links.h"
#include "gateway/policy/flow_log.h"
#include "gateway/tcp/relays.h"

void gateway_drain_closing(struct gateway *gateway, gateway_closing_test *is_closing, void *context)
{
    for (size_t i = 0; i < GUESTS_MAX; i++) {
        if (gateway->guests[i])
            relays_drain(gateway->guests[i]->relays, is_closing, context);
    }
}

static uint64_t sum_over_guests(const struct gateway *gateway, uint64_t (*ask)(struct relays *))
{
    uint64_t sum = 0;
    for (size_t i = 0; i < GUESTS_MAX; i++) {
        if (gateway->guests[i])
            sum += ask(gateway->guests[i]->relays);
    }
    return sum;
}

uint64_t gateway_mark_received(struct gateway *gateway, bool only_ended)
{
    return sum_over_guests(gateway, only_ended ? relays_mark_ended : relays_mark_received);
}

uint64_t gateway_marked_bytes_left(struct gateway *gateway)
{
    return sum_over_guests(gateway, relays_marked_bytes_left);
}

uint64_t gateway_reset_connections(struct gateway *gateway)
{
    uint64_t frames = 1;
    bool is_waiting = false;
    flow_log_wait_for_reader(gateway->log);
    for (size_t i = 0; i < GUESTS_MAX; i++) {
        const struct guest *guest = gateway->guests[i];
        if (!guest)
            continue;
        const struct sheaf_link *link = guest->link;
        while (!stack_link_is_sending(link) && relays_reset_one(guest->relays))
            continue;
        is_waiting |= sheaf_link_is_up(link) && stack_link_is_sending(link);
        frames += stack_link_status(link).sent.frames;
    }
    return is_waiting ? frames : 0;
}
