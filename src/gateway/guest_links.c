/* Opens the gateway's links. A listening ring makes a guest of each client that arrives. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "config/link_open.h"
#include "config/ring_listener.h"
#include "gateway/guest.h"
#include "gateway/steering.h"
#include "wire/ethernet.h"

/* A guest's queues divide its memory budget. */
#define QUEUE_MEMORY_MIN (32 * MIB)

/* Guests that reach each other, and an impairment, need all frames to pass through one stack. */
static bool may_have_queues(const struct gateway *gateway, const struct spec *spec)
{
    const struct gateway_settings *settings = &gateway->settings;
    return settings->workers && !settings->guest_to_guest && !spec_is_impaired(spec);
}

unsigned queues_worth_having(const struct gateway *gateway)
{
    const size_t affordable = MAX(gateway->memory_per_guest / QUEUE_MEMORY_MIN, 1);
    return (unsigned)MIN(MIN(workers_count_max(gateway->settings.workers), QUEUES_MAX), affordable);
}

struct listening_ring {
    struct list_node node;
    struct gateway *gateway;
    struct ring_listener *listener;
    struct spec spec;
};

static void departed(void *context, struct sheaf_link *link, const char *reason)
{
    (void)link;
    guest_report_down(context, reason);
    guest_free(context);
}

static void arrived(void *context, struct ring_client *ring_client)
{
    const struct listening_ring *ring = context;
    struct gateway *gateway = ring->gateway;
    struct sheaf_error error;
    struct sheaf_link *link;
    const unsigned limit = gateway->settings.guest_limit;
    unsigned number = 0;
    while (number < limit && gateway->guests[number])
        number++;
    if (number == limit) {
        error_set(&error, 0,
                  "the gateway has reached its limit of %u guests; start another gateway", limit);
        ring_client_refuse(ring_client, error.text);
    }
    char label[LINK_NAME_SIZE];
    spec_label(&ring->spec, label);
    struct guest *guest = number < limit ? guest_new(gateway, label, number, 1, &error) : NULL;
    if (guest)
        guest->is_accepted = true;
    if (guest && ring_client_accept(ring_client, guest->stack, guest, &link, &error) == 0 &&
        guest_start(guest, link, &error) == 0)
        return;
    char what[sizeof ring->spec.name + sizeof "refused a guest at "];
    (void)snprintf(what, sizeof what, "refused a guest at %s", ring->spec.name);
    gateway_report_link(gateway, what, error.text, true);
    if (guest)
        guest_free(guest);
}

static void refused(void *context, const char *reason)
{
    const struct listening_ring *ring = context;
    gateway_report_link(ring->gateway, "refused a guest", reason, true);
}

static int open_listener(struct gateway *gateway, const struct spec *spec,
                         struct sheaf_error *error)
{
    static const struct listener_calls calls = {arrived, departed, refused};
    struct listening_ring *ring = malloc(sizeof *ring);
    if (!ring)
        return error_set(error, -ENOMEM, "cannot listen on %s: out of memory; check 'ulimit -v'",
                         spec->name);
    *ring = (struct listening_ring){.gateway = gateway, .spec = *spec};
    list_append(&gateway->ring_listeners, &ring->node);
    return ring_listener_open(gateway->loop, spec, &calls, ring, &ring->listener, error);
}

static int open_queues(struct gateway *gateway, struct spec *spec, unsigned number, unsigned count,
                       struct sheaf_error *error)
{
    char label[LINK_NAME_SIZE];
    spec_label(spec, label);
    struct guest *first = guest_new(gateway, label, number, count, error);
    struct guest *guest = first;
    int result = 0;
    for (unsigned i = 0; i < count && !result; i++) {
        struct sheaf_link *link;
        guest = i ? guest_append_queue(guest, error) : first;
        if (!guest) {
            result = -ENOMEM;
            break;
        }
        result = link_open_bare(guest->stack, spec, &link, error);
        if (!result && count > 1)
            link_number(link, i + 1);
        if (!result)
            result = guest_start(guest, link, error);
        spec->tap_queue = TAP_FURTHER_QUEUE;
    }
    gateway->has_queues |= !result && count > 1;
    if (result < 0 && first)
        guest_free(first);
    return result;
}

static int open_link(struct gateway *gateway, struct spec *spec, unsigned number,
                     struct sheaf_error *error)
{
    if (number >= gateway->settings.guest_limit || gateway->guests[number])
        return error_set(error, -EINVAL,
                         "guest %u has a link already, or is past the limit of %u guests", number,
                         gateway->settings.guest_limit);
    const int result = open_queues(gateway, spec, number, 1, error);
    if (!result && spec->kind == SPEC_VHOST && may_have_queues(gateway, spec))
        vhost_queues_allow(gateway->guests[number]);
    if (result != -EMEDIUMTYPE || spec->kind != SPEC_TAP || spec->handed_over)
        return result;
    *error = (struct sheaf_error){0};
    spec->tap_queue = TAP_FIRST_QUEUE;
    const unsigned count = may_have_queues(gateway, spec) ? queues_worth_having(gateway) : 1;
    return open_queues(gateway, spec, number, count, error);
}

int gateway_add_link(struct gateway *gateway, const struct spec *spec, unsigned number,
                     struct sheaf_error *error)
{
    if (spec->kind == SPEC_LOOP)
        return error_set(error, -EINVAL,
                         "the gateway cannot serve a guest on a loop link; give a vhost, stream, "
                         "tap or ring link");
    if (spec->address_count || spec->gateway_count)
        return error_set(error, -EINVAL,
                         "the gateway sets its link's addresses itself; leave addr= and gw= out");
    struct spec whole = *spec;
    if (!whole.settings.mtu)
        whole.settings.mtu = gateway->settings.mtu;
    /* A Xen frontend has the address that its toolstack gave it. */
    if (spec->kind != SPEC_XEN_FRONT && mac_is_zero(&whole.settings.mac))
        whole.settings.mac = network_gateway_mac(&gateway->settings.network);
    return spec->listen ? open_listener(gateway, &whole, error)
                        : open_link(gateway, &whole, number, error);
}

struct sheaf_link *gateway_guest_link(const struct gateway *gateway, unsigned number)
{
    return number < GUESTS_MAX && gateway->guests[number] ? gateway->guests[number]->link : NULL;
}

void guests_close(struct gateway *gateway)
{
    for (struct list_node *node; (node = list_pop(&gateway->ring_listeners));) {
        struct listening_ring *ring = CONTAINER_OF(node, struct listening_ring, node);
        ring_listener_close(ring->listener);
        free(ring);
    }
    for (size_t i = 0; i < GUESTS_MAX; i++) {
        if (gateway->guests[i])
            guest_free(gateway->guests[i]);
    }
}
