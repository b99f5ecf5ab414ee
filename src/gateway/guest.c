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
#include "gateway/ports/port_table.h"
#include "gateway/tcp/relay_table.h"
#include "gateway/udp/nat.h"

/* About the longest that one connection's work takes. */
#define TIME_SLICE (250 * MICROSECOND)

/* Work that the slice does not reach comes first in the next one. */
static void run_slice(struct deferred_work *slice)
{
    struct guest *guest = CONTAINER_OF(slice, struct guest, slice);
    struct list_node last;
    list_append(&guest->work_queue, &last);
    guest->slice_ends = sheaf_now() + TIME_SLICE;
    while (list_first(&guest->work_queue) != &last && guest_run_next(guest, &guest->work_queue))
        continue;
    list_remove(&last);
    if (!list_is_empty(&guest->work_queue))
        loop_defer(guest->gateway->loop, slice);
}

int guest_new(struct gateway *gateway, unsigned number, struct guest **guest,
              struct sheaf_error *error)
{
    struct guest *made = calloc(1, sizeof *made);
    /* The stack never sends from the same address twice, so pinning its buffers would not pay. */
    const struct sheaf_stack_options options = {.size = sizeof options,
                                                .memory_limit = gateway->memory_per_guest,
                                                .flags = SHEAF_STACK_NO_WIRING};
    const int result = made ? sheaf_loop_new_stack(gateway->loop, &options, &made->stack) : -ENOMEM;
    if (result < 0) {
        free(made);
        return error_out_of_resources(error, result, "serve a guest");
    }
    stack_let_buffers_move(made->stack);
    made->gateway = gateway;
    made->number = (uint8_t)number;
    made->network = network_of_guest(&gateway->settings.network, number);
    made->slice.run = run_slice;
    list_init(&made->work_queue);
    if (gateway->settings.stat)
        stat_server_add(gateway->settings.stat, &made->stat, made->stack);
    *guest = made;
    return 0;
}

int guest_start(struct guest *guest, struct sheaf_link *link, struct sheaf_error *error)
{
    guest->link = link;
    guest->is_down = !sheaf_link_is_up(link);
    int result = link_addresses_add(guest);
    if (!result)
        result = relays_new(guest, &guest->relays);
    if (!result)
        result = nat_new(guest, &guest->nat);
    if (!result)
        result = autoconf_server_new(guest, &guest->autoconf);
    if (!result)
        result = dns_server_new(guest, &guest->dns);
    if (!result && guest->gateway->settings.guest_to_guest)
        result = guest_to_guest_new(guest, &guest->guest_to_guest);
    if (result < 0)
        return error_out_of_resources(error, result, "serve a guest");
    guest->gateway->guests[guest->number] = guest;
    ports_follow_guest(guest->gateway->ports, guest->number);
    return 0;
}

void guest_link_down(struct guest *guest)
{
    guest->is_down = true;
    /* Even behind a switch, the next peer is another guest. */
    stack_forget_peer(guest->link);
    dns_server_forget(guest->dns);
    policy_forget_guest(guest->gateway->policy, guest->number);
    relays_abandon(guest->relays);
    nat_end_all(guest->nat);
    autoconf_server_forget(guest->autoconf);
    guest_to_guest_forget(guest->guest_to_guest);
}

void guest_link_up(struct guest *guest)
{
    guest->is_down = false;
    relays_probe_idle(guest->relays);
}

void guest_free(struct guest *guest)
{
    struct gateway *gateway = guest->gateway;
    gateway->guests[guest->number] = NULL;
    ports_follow_guest(gateway->ports, guest->number);
    if (gateway->settings.stat)
        stat_server_remove(gateway->settings.stat, &guest->stat);
    if (guest->link)
        sheaf_link_watch(guest->link, NULL, NULL);
    guest_to_guest_free(guest->guest_to_guest);
    dns_server_free(guest->dns);
    policy_forget_guest(guest->gateway->policy, guest->number);
    autoconf_server_free(guest->autoconf);
    nat_free(guest->nat);
    relays_stop(guest->relays);
    sheaf_stack_free(guest->stack);
    relays_free(guest->relays);
    deferred_work_cancel(&guest->slice);
    free(guest);
}
