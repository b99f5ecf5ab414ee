#include "gateway/guest.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/links.h"
#include "api/stack.h"
#include "gateway/autoconf/server.h"
#include "gateway/dns/server.h"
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
        loop_defer(guest->loop, slice);
}

static void *allocate(void *context, size_t size)
{
    struct gateway *gateway = context;
    loop_lock(gateway->loop);
    void *object = memory_allocate_raw(&gateway->memory, size);
    loop_unlock(gateway->loop);
    return object;
}

static void release(void *context, void *object, size_t size)
{
    struct gateway *gateway = context;
    loop_lock(gateway->loop);
    gateway_release(gateway, object, size);
    loop_unlock(gateway->loop);
}

static bool trim(struct cache *cache)
{
    struct memory *memory = &CONTAINER_OF(cache, struct guest, cache)->memory;
    memory_trim(memory);
    return memory->released > 0;
}

static struct link_traffic count_traffic(const struct work_unit *unit)
{
    const struct link_status link = stack_link_status(CONTAINER_OF(unit, struct guest, unit)->link);
    return (struct link_traffic){link.sent.frames + link.received.frames,
                                 link.sent.bytes + link.received.bytes};
}

static void free_loop(const struct gateway *gateway, struct sheaf_loop *loop)
{
    if (loop && loop != gateway->loop)
        subloop_free(loop);
}

struct guest *guest_new(struct gateway *gateway, const char *label, unsigned number,
                        unsigned queue_count, struct sheaf_error *error)
{
    struct guest *made = calloc(1, sizeof *made);
    /* The stack never sends from the same address twice, so pinning its buffers would not pay. */
    const struct sheaf_stack_options options = {.size = sizeof options,
                                                .memory_limit =
                                                    gateway->memory_per_guest / queue_count,
                                                .flags = SHEAF_STACK_NO_WIRING};
    struct sheaf_loop *loop =
        gateway->settings.workers ? subloop_new(gateway->loop) : gateway->loop;
    const int result = made && loop ? sheaf_loop_new_stack(loop, &options, &made->stack) : -ENOMEM;
    if (result < 0) {
        free_loop(gateway, loop);
        free(made);
        error_out_of_resources(error, result, "serve a guest");
        return NULL;
    }
    stack_let_buffers_move(made->stack);
    made->gateway = gateway;
    made->loop = loop;
    made->unit =
        (struct work_unit){.loop = loop, .count_traffic = count_traffic, .moved = shard_take_guest};
    made->shard = &gateway->shard;
    memory_init(&made->memory, &(struct allocator){allocate, release, gateway}, SIZE_MAX, false);
    made->cache.trim = trim;
    memory_add_cache(&gateway->memory, &made->cache);
    made->number = (uint8_t)number;
    made->queue_count = (uint8_t)queue_count;
    made->first_queue = made;
    made->network = network_of_guest(&gateway->settings.network, number);
    for (enum family family = 0; family < FAMILY_COUNT; family++)
        made->addresses[family] = made->network.subnets[family].guest;
    (void)snprintf(made->label, sizeof made->label, "%s", label);
    made->slice.run = run_slice;
    list_init(&made->work_queue);
    if (gateway->settings.stat)
        stat_server_add(gateway->settings.stat, &made->stat, made->stack);
    return made;
}

/* The guest has gone, and another may follow. Its flows end, after what it had sent. */
static void guest_link_down(struct guest *guest)
{
    guest->is_down = true;
    /* Even behind a switch, the next peer is another guest. */
    stack_forget_peer(guest->link);
    relays_abandon(guest->relays);
    nat_end_all(guest->nat);
    if (guest->queue_number)
        return;
    loop_lock(guest->gateway->loop);
    dns_server_forget(guest->dns);
    policy_forget_guest(guest->gateway->policy, guest->number);
    loop_unlock(guest->gateway->loop);
    autoconf_server_forget(guest->autoconf);
    guest_to_guest_forget(guest->guest_to_guest);
}

void guest_link_up(struct guest *guest)
{
    guest->is_down = false;
    relays_probe_idle(guest->relays);
    queues_announce(guest);
}

static void free_queue(struct guest *guest)
{
    struct gateway *gateway = guest->gateway;
    queues_free(guest);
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
    deferred_work_cancel(&guest->vhost_control);
    list_remove(&guest->cache.node);
    if (gateway->settings.workers)
        workers_remove(gateway->settings.workers, &guest->unit);
    free_loop(gateway, guest->loop);
    free(guest);
}

/* The last goes first, as a vhost device demands. */
void guest_free_further_queues(struct guest *first)
{
    while (first->next_queue) {
        struct guest **last = &first->next_queue;
        while ((*last)->next_queue)
            last = &(*last)->next_queue;
        struct guest *guest = *last;
        *last = NULL;
        free_queue(guest);
    }
}

void guest_free(struct guest *guest)
{
    guest->gateway->guests[guest->number] = NULL;
    ports_follow_guest(guest->gateway->ports, guest->number);
    guest_free_further_queues(guest);
    free_queue(guest);
}

void gateway_report_link(const struct gateway *gateway, const char *what, const char *cause,
                         bool recurs)
{
    const struct gateway_settings *settings = &gateway->settings;
    loop_lock(gateway->loop);
    if (settings->callbacks.report_link_error)
        settings->callbacks.report_link_error(settings->context, what, cause, recurs);
    loop_unlock(gateway->loop);
}

void guest_report_down(struct guest *guest, const char *reason)
{
    char what[LINK_NAME_SIZE + sizeof "link  is down"];
    (void)snprintf(what, sizeof what, "link %s is down", guest->label);
    gateway_report_link(guest->gateway, what, reason, !guest->was_up);
    guest->was_up = false;
}

/* A virtual machine that only stopped its network device is still there, and keeps its flows. */
static void link_changed(struct sheaf_link *link, const char *reason, void *context)
{
    struct guest *guest = context;
    if (!reason) {
        guest->was_up = true;
        guest_link_up(guest);
    } else if (!stack_link_status(link).has_peer) {
        guest_link_down(guest);
        if (!guest->is_accepted && !guest->queue_number)
            guest_report_down(guest, reason);
    }
}

int guest_start(struct guest *guest, struct sheaf_link *link, struct sheaf_error *error)
{
    guest->link = link;
    guest->is_down = !sheaf_link_is_up(link);
    static int (*const parts[])(struct guest *) = {link_addresses_add, relays_start, nat_start};
    int result = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(parts) && !result; i++)
        result = parts[i](guest);
    if (!result && !guest->queue_number)
        result = autoconf_server_start(guest);
    if (!result && !guest->queue_number)
        result = dns_server_start(guest);
    if (!result && guest->queue_count > 1)
        result = queues_start(guest);
    if (!result && guest->gateway->settings.guest_to_guest)
        result = guest_to_guest_start(guest);
    if (result < 0)
        return error_out_of_resources(error, result, "serve a guest");
    if (guest->queue_number + 1 == guest->queue_count) {
        guest->gateway->guests[guest->number] = guest->first_queue;
        ports_follow_guest(guest->gateway->ports, guest->number);
    }
    if (guest->gateway->settings.workers)
        workers_add(guest->gateway->settings.workers, &guest->unit);
    guest->was_up = !guest->is_down;
    sheaf_link_watch(link, link_changed, guest);
    return 0;
}

struct guest *guest_append_queue(struct guest *last, struct sheaf_error *error)
{
    struct guest *made = last->next_queue =
        guest_new(last->gateway, last->label, last->number, last->queue_count, error);
    if (made) {
        made->first_queue = last->first_queue;
        made->queue_number = (uint8_t)(last->queue_number + 1);
    }
    return made;
}

struct guest *guests_next(const struct gateway *gateway, const struct guest *guest)
{
    struct guest *next = guest ? guest->next_queue : NULL;
    for (size_t i = guest ? guest->number + 1U : 0; !next && i < GUESTS_MAX; i++)
        next = gateway->guests[i];
    return next;
}
