#include "gateway/guest_links.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/links.h"
#include "config/link_open.h"
#include "config/ring_listener.h"
#include "gateway/guest.h"
#include "wire/ethernet.h"

struct listening_ring {
    struct list_node node;
    struct gateway *gateway;
    struct ring_listener *listener;
    struct spec spec;
};

static void report(const struct gateway *gateway, const char *what, const char *cause, bool recurs)
{
    const struct gateway_settings *settings = &gateway->settings;
    if (settings->callbacks.report_link_error)
        settings->callbacks.report_link_error(settings->context, what, cause, recurs);
}

static struct guest *new_guest(struct gateway *gateway, const struct spec *spec, unsigned number,
                               struct sheaf_error *error)
{
    struct guest *guest;
    if (guest_new(gateway, number, &guest, error) < 0)
        return NULL;
    guest->is_accepted = spec->listen;
    spec_label(spec, guest->label);
    return guest;
}

static void report_down(struct guest *guest, const char *reason)
{
    char what[LINK_NAME_SIZE + sizeof "link  is down"];
    (void)snprintf(what, sizeof what, "link %s is down", guest->label);
    report(guest->gateway, what, reason, !guest->was_up);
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
        if (!guest->is_accepted)
            report_down(guest, reason);
    }
}

static int start(struct guest *guest, struct sheaf_link *link, struct sheaf_error *error)
{
    const int result = guest_start(guest, link, error);
    if (result < 0)
        return result;
    guest->was_up = sheaf_link_is_up(link);
    sheaf_link_watch(link, link_changed, guest);
    return 0;
}

static void departed(void *context, struct sheaf_link *link, const char *reason)
{
    (void)link;
    report_down(context, reason);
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
    struct guest *guest = number < limit ? new_guest(gateway, &ring->spec, number, &error) : NULL;
    if (guest && ring_client_accept(ring_client, guest->stack, guest, &link, &error) == 0 &&
        start(guest, link, &error) == 0)
        return;
    char what[sizeof ring->spec.name + sizeof "refused a guest at "];
    (void)snprintf(what, sizeof what, "refused a guest at %s", ring->spec.name);
    report(gateway, what, error.text, true);
    if (guest)
        guest_free(guest);
}

static void refused(void *context, const char *reason)
{
    const struct listening_ring *ring = context;
    report(ring->gateway, "refused a guest", reason, true);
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

static int open_link(struct gateway *gateway, const struct spec *spec, unsigned number,
                     struct sheaf_error *error)
{
    if (number >= gateway->settings.guest_limit || gateway->guests[number])
        return error_set(error, -EINVAL,
                         "guest %u has a link already, or is past the limit of %u guests", number,
                         gateway->settings.guest_limit);
    struct sheaf_link *link;
    struct guest *guest = new_guest(gateway, spec, number, error);
    if (!guest)
        return -ENOMEM;
    int result = link_open_bare(guest->stack, spec, &link, error);
    if (!result)
        result = start(guest, link, error);
    if (result < 0)
        guest_free(guest);
    return result;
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

void guest_links_close(struct gateway *gateway)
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
