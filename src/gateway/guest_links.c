#include "gateway/guest_links.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/links.h"
#include "config/link_open.h"
#include "config/ring_listener.h"
#include "gateway/ports/ports.h"
#include "stat/server.h"
#include "wire/ethernet.h"

struct guest_link {
    struct list_node node;
    struct guest *guest;
    struct stat_source source;
    bool is_accepted; /* by a listening ring, which reports the link's end */
    bool was_up;      /* since it was last reported down */
    char label[LINK_NAME_SIZE];
};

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

static struct guest_link *guest_link_new(struct gateway *gateway, const struct spec *spec,
                                         unsigned number, struct sheaf_error *error)
{
    struct guest_link *made = calloc(1, sizeof *made);
    if (!made) {
        error_set(error, 0, "there is no memory for another guest; check 'ulimit -v'");
        return NULL;
    }
    if (guest_new(gateway, number, &made->guest, error) < 0) {
        free(made);
        return NULL;
    }
    made->is_accepted = spec->listen;
    spec_label(spec, made->label);
    if (gateway->settings.stat)
        stat_server_add(gateway->settings.stat, &made->source, made->guest->stack);
    return made;
}

static void guest_link_free(struct guest_link *entry)
{
    struct gateway *gateway = entry->guest->gateway;
    list_remove(&entry->node);
    ports_set_guest(gateway->ports, entry->guest->number, NULL);
    if (gateway->settings.stat)
        stat_server_remove(gateway->settings.stat, &entry->source);
    if (entry->guest->link)
        sheaf_link_watch(entry->guest->link, NULL, NULL);
    guest_free(entry->guest);
    free(entry);
}

static void report_down(struct guest_link *entry, const char *reason)
{
    char what[LINK_NAME_SIZE + sizeof "link  is down"];
    (void)snprintf(what, sizeof what, "link %s is down", entry->label);
    report(entry->guest->gateway, what, reason, !entry->was_up);
    entry->was_up = false;
}

/* A virtual machine that only stopped its network device is still there, and keeps its flows. */
static void link_changed(struct sheaf_link *link, const char *reason, void *context)
{
    struct guest_link *entry = context;
    if (!reason) {
        entry->was_up = true;
        guest_link_up(entry->guest);
    } else if (!stack_link_status(link).has_peer) {
        guest_link_down(entry->guest);
        if (!entry->is_accepted)
            report_down(entry, reason);
    }
}

static int start(struct guest_link *entry, struct sheaf_link *link, struct sheaf_error *error)
{
    struct gateway *gateway = entry->guest->gateway;
    const int result = guest_start(entry->guest, link, error);
    if (result < 0)
        return result;
    list_append(&gateway->links, &entry->node);
    ports_set_guest(gateway->ports, entry->guest->number, entry->guest);
    entry->was_up = sheaf_link_is_up(link);
    sheaf_link_watch(link, link_changed, entry);
    return 0;
}

static void departed(void *context, struct sheaf_link *link, const char *reason)
{
    (void)link;
    report_down(context, reason);
    guest_link_free(context);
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
        error_set(&error, 0, "the gateway has its %u guests; start another", limit);
        ring_client_refuse(ring_client, error.text);
    }
    struct guest_link *entry =
        number < limit ? guest_link_new(gateway, &ring->spec, number, &error) : NULL;
    if (entry && ring_client_accept(ring_client, entry->guest->stack, entry, &link, &error) == 0 &&
        start(entry, link, &error) == 0)
        return;
    char what[sizeof ring->spec.name + sizeof "refused a guest at "];
    (void)snprintf(what, sizeof what, "refused a guest at %s", ring->spec.name);
    report(gateway, what, error.text, true);
    if (entry)
        guest_link_free(entry);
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
        return error_set(error, -ENOMEM, "there is no memory to listen on %s", spec->name);
    *ring = (struct listening_ring){.gateway = gateway, .spec = *spec};
    list_append(&gateway->listeners, &ring->node);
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
    struct guest_link *entry = guest_link_new(gateway, spec, number, error);
    if (!entry)
        return -ENOMEM;
    int result = link_open_bare(entry->guest->stack, spec, &link, error);
    if (!result)
        result = start(entry, link, error);
    if (result < 0)
        guest_link_free(entry);
    return result;
}

int gateway_add_link(struct gateway *gateway, const struct spec *spec, unsigned number,
                     struct sheaf_error *error)
{
    if (spec->kind == SPEC_LOOP)
        return error_set(error, -EINVAL,
                         "no guest can be on a loop link; give vhost, stream, tap or ring");
    if (spec->address_count || spec->gateway_count)
        return error_set(error, -EINVAL,
                         "the gateway has addresses of its own; leave addr= and gw= out");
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

void links_close(struct gateway *gateway)
{
    for (struct list_node *node; (node = list_pop(&gateway->listeners));) {
        struct listening_ring *ring = CONTAINER_OF(node, struct listening_ring, node);
        ring_listener_close(ring->listener);
        free(ring);
    }
    LIST_EACH (node, &gateway->links)
        guest_link_free(CONTAINER_OF(node, struct guest_link, node));
}
