/* Sets up a guest's stack and services, and takes them down. */
#include "gateway/guest.h"

#include <errno.h>
#include <stdlib.h>

#include "api/links.h"
#include "api/stack.h"
#include "gateway/autoconf/server.h"
#include "gateway/dns/server.h"
#include "gateway/guest_to_guest.h"
#include "gateway/link_addresses.h"
#include "gateway/policy/policy.h"
#include "gateway/tcp/relays.h"
#include "gateway/udp/nat.h"

/* About what one connection's errand takes at most. */
#define TIME_SLICE (250 * MICROSECOND)

static int explain(struct failure *failure, int error)
{
    return error_set(failure, error, "cannot serve a guest: %s", strerror(-error));
}

/* What is not reached comes first next time. */
static void run_slice(struct errand *turn)
{
    struct guest *guest = CONTAINER_OF(turn, struct guest, turn);
    struct list_node last;
    list_append(&guest->errands, &last);
    guest->slice_ends = sheaf_now() + TIME_SLICE;
    while (list_first(&guest->errands) != &last) {
        struct errand *errand = CONTAINER_OF(list_pop(&guest->errands), struct errand, node);
        errand->run(errand);
        if (guest_slice_is_over(guest))
            break;
    }
    list_remove(&last);
    if (!list_is_empty(&guest->errands))
        gateway_defer(guest->gateway, turn);
}

int guest_new(struct gateway *gateway, unsigned number, struct guest **guest,
              struct failure *failure)
{
    struct guest *made = calloc(1, sizeof *made);
    /* What a guest's stack sends from never comes back at the same address. */
    const struct sheaf_stack_options options = {.size = sizeof options,
                                                .memory_limit = gateway->memory_per_guest,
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
    made->turn.run = run_slice;
    list_init(&made->errands);
    gateway->guests[number] = made;
    *guest = made;
    return 0;
}

int guest_start(struct guest *guest, struct sheaf_link *link, struct failure *failure)
{
    guest->link = link;
    guest->is_down = !sheaf_link_is_up(link);
    int result = link_addresses_add(guest);
    if (!result)
        result = relays_new(guest, &guest->relays);
    if (!result)
        result = nat_new(guest, &guest->datagrams);
    if (!result)
        result = autoconf_server_new(guest, &guest->lease);
    if (!result)
        result = dns_server_new(guest, &guest->resolver);
    if (!result && guest->gateway->settings.guest_to_guest)
        result = guest_to_guest_new(guest, &guest->guest_to_guest);
    return result < 0 ? explain(failure, result) : 0;
}

void guest_link_down(struct guest *guest)
{
    guest->is_down = true;
    /* Also behind a switch: whoever comes next is another guest. */
    stack_forget_peer(guest->link);
    dns_server_forget(guest->resolver);
    policy_forget_guest(guest->gateway->policy, guest->number);
    relays_abandon(guest->relays);
    nat_end_all(guest->datagrams);
    autoconf_server_forget(guest->lease);
    guest_to_guest_forget(guest->guest_to_guest);
}

void guest_link_up(struct guest *guest)
{
    guest->is_down = false;
    relays_probe_idle(guest->relays);
}

void guest_free(struct guest *guest)
{
    if (!guest)
        return;
    guest_to_guest_free(guest->guest_to_guest);
    dns_server_free(guest->resolver);
    policy_forget_guest(guest->gateway->policy, guest->number);
    autoconf_server_free(guest->lease);
    nat_free(guest->datagrams);
    relays_stop(guest->relays);
    sheaf_stack_free(guest->stack);
    relays_free(guest->relays);
    list_remove(&guest->turn.node);
    guest->gateway->guests[guest->number] = NULL;
    free(guest);
}
