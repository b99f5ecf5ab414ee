/* Sets up a guest's stack and services, and takes them down. */
#include "gateway/guest.h"

#include <errno.h>
#include <stdlib.h>

#include "gateway/addresses.h"
#include "gateway/datagram/datagrams.h"
#include "gateway/dns/dns.h"
#include "gateway/lease/lease.h"
#include "gateway/policy/flow.h"
#include "gateway/siblings.h"
#include "gateway/tcp/relays.h"
#include "stack/unpublished.h"

/* About what one connection's errand takes at most. */
#define TURN_TIME (250 * MICROSECOND)

static int explain(struct failure *failure, int error)
{
    return error_set(failure, error, "cannot serve a guest: %s", strerror(-error));
}

/* What is not reached comes first next time. */
static void take_turn(struct errand *turn)
{
    struct guest *guest = CONTAINER_OF(turn, struct guest, turn);
    struct list_node last;
    list_append(&guest->errands, &last);
    guest->turn_ends = sheaf_now() + TURN_TIME;
    while (list_first(&guest->errands) != &last) {
        struct errand *errand = CONTAINER_OF(list_pop(&guest->errands), struct errand, node);
        errand->run(errand);
        if (guest_turn_is_over(guest))
            break;
    }
    list_remove(&last);
    if (!list_is_empty(&guest->errands))
        gateway_add_errand(guest->gateway, turn);
}

int guest_new(struct gateway *gateway, unsigned number, struct guest **guest,
              struct failure *failure)
{
    struct guest *made = calloc(1, sizeof *made);
    /* What a guest's stack sends from never comes back at the same address. */
    const struct sheaf_stack_options options = {.size = sizeof options,
                                                .memory_limit = gateway->memory_a_guest,
                                                .flags = SHEAF_STACK_NO_WIRING};
    const int result = made ? sheaf_loop_new_stack(gateway->loop, &options, &made->stack) : -ENOMEM;
    if (result < 0) {
        free(made);
        return explain(failure, result);
    }
    stack_let_buffers_move(made->stack);
    made->gateway = gateway;
    made->number = (uint8_t)number;
    made->network = network_of_guest(&gateway->settings.network, number);
    made->turn.run = take_turn;
    list_init(&made->errands);
    gateway->guests[number] = made;
    *guest = made;
    return 0;
}

int guest_start(struct guest *guest, struct sheaf_link *link, struct failure *failure)
{
    guest->link = link;
    guest->is_away = !sheaf_link_is_up(link);
    int result = addresses_take(guest);
    if (!result)
        result = relays_new(guest, &guest->relays);
    if (!result)
        result = datagrams_new(guest, &guest->datagrams);
    if (!result)
        result = lease_new(guest, &guest->lease);
    if (!result)
        result = resolver_new(guest, &guest->resolver);
    if (!result && guest->gateway->settings.guest_to_guest)
        result = siblings_new(guest, &guest->siblings);
    return result < 0 ? explain(failure, result) : 0;
}

void guest_left(struct guest *guest)
{
    guest->is_away = true;
    /* Also behind a switch: whoever comes next is another guest. */
    stack_forget_peer(guest->link);
    resolver_forget(guest->resolver);
    policy_forget_guest(guest->gateway->policy, guest->number);
    relays_abandon(guest->relays);
    datagrams_end_all(guest->datagrams);
    lease_forget(guest->lease);
    siblings_forget(guest->siblings);
}

void guest_came(struct guest *guest)
{
    guest->is_away = false;
    relays_doubt(guest->relays);
}

void guest_free(struct guest *guest)
{
    if (!guest)
        return;
    siblings_free(guest->siblings);
    resolver_free(guest->resolver);
    policy_forget_guest(guest->gateway->policy, guest->number);
    lease_free(guest->lease);
    datagrams_free(guest->datagrams);
    relays_stop(guest->relays);
    sheaf_stack_free(guest->stack);
    relays_free(guest->relays);
    list_remove(&guest->turn.node);
    guest->gateway->guests[guest->number] = NULL;
    free(guest);
}
