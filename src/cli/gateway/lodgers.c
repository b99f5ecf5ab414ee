/* Makes a guest of each link, and of each frontend that calls at a listening ring. */
#include "cli/gateway/lodgers.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "capture/capture.h"
#include "cli/shrinking.h"
#include "config/listener.h"
#include "config/open.h"
#include "drivers/vhost/vhost.h"
#include "gateway/ports/ports.h"
#include "process/log.h"
#include "stat/server.h"
#include "wire/ethernet.h"

struct lodger {
    struct list_node node;
    struct service *service;
    struct guest *guest;
    struct stat_source source;
    bool is_visitor; /* of a listening ring, which reports its end */
    bool was_up;     /* since the latest loss that was told */
    char label[LINK_NAME_SIZE];
};

struct door {
    struct list_node node;
    struct service *service;
    struct link_listener *listener;
    struct spec spec;
};

static struct lodger *lodger_new(struct service *service, const struct spec *spec, unsigned number,
                                 struct failure *failure)
{
    struct lodger *lodger = calloc(1, sizeof *lodger);
    if (!lodger) {
        error_set(failure, 0, "there is no memory for another guest; check 'ulimit -v'");
        return NULL;
    }
    if (guest_new(service->gateway, number, &lodger->guest, failure) < 0) {
        free(lodger);
        return NULL;
    }
    lodger->service = service;
    lodger->is_visitor = spec->listen;
    spec_label(spec, lodger->label);
    stat_server_add(service->stat, &lodger->source, lodger->guest->stack);
    return lodger;
}

static void lodger_free(struct lodger *lodger)
{
    struct service *service = lodger->service;
    list_remove(&lodger->node);
    ports_lead_to(service->ports, lodger->guest->number, NULL);
    stat_server_remove(service->stat, &lodger->source);
    if (lodger->guest->link)
        sheaf_link_watch(lodger->guest->link, NULL, NULL);
    guest_free(lodger->guest);
    free(lodger);
}

static void tell_of_loss(struct lodger *lodger, const char *reason)
{
    char what[LINK_NAME_SIZE + sizeof "link  is down"];
    snprintf(what, sizeof what, "link %s is down", lodger->label);
    if (lodger->was_up)
        log_rate_limited("%s: %s", what, reason);
    else
        log_once(what, reason);
    lodger->was_up = false;
}

static void link_changed(struct sheaf_link *link, const char *reason, void *context)
{
    (void)link;
    struct lodger *lodger = context;
    if (!reason) {
        lodger->was_up = true;
        guest_came(lodger->guest);
    } else if (strcmp(reason, VHOST_STOPPED) != 0) {
        guest_left(lodger->guest);
        if (!lodger->is_visitor)
            tell_of_loss(lodger, reason);
    }
}

static int move_in(struct lodger *lodger, struct sheaf_link *link, struct failure *failure)
{
    struct service *service = lodger->service;
    const int result = guest_start(lodger->guest, link, failure);
    if (result < 0)
        return result;
    list_append(&service->lodgers, &lodger->node);
    ports_lead_to(service->ports, lodger->guest->number, lodger->guest);
    lodger->was_up = sheaf_link_is_up(link);
    sheaf_link_watch(link, link_changed, lodger);
    return 0;
}

static void departed(void *context, struct sheaf_link *link, const char *reason)
{
    (void)link;
    tell_of_loss(context, reason);
    lodger_free(context);
}

static void arrived(void *context, struct visitor *visitor)
{
    const struct door *door = context;
    struct failure failure;
    struct sheaf_link *link;
    const struct gateway *gateway = door->service->gateway;
    const unsigned limit = gateway->settings.guest_limit;
    unsigned number = 0;
    while (number < limit && gateway->guests[number])
        number++;
    if (number == limit) {
        error_set(&failure, 0, "the gateway has its %u guests; start another", limit);
        visitor_refuse(visitor, failure.text);
    }
    struct lodger *lodger =
        number < limit ? lodger_new(door->service, &door->spec, number, &failure) : NULL;
    if (lodger && visitor_admit(visitor, lodger->guest->stack, lodger, &link, &failure) == 0 &&
        move_in(lodger, link, &failure) == 0)
        return;
    char what[sizeof door->spec.name + sizeof "refused a guest at "];
    snprintf(what, sizeof what, "refused a guest at %s", door->spec.name);
    log_once(what, failure.text);
    if (lodger)
        lodger_free(lodger);
}

static void refused(const char *reason)
{
    log_once("refused a guest", reason);
}

static int open_door(struct service *service, const struct spec *spec, struct failure *failure)
{
    static const struct listener_calls calls = {arrived, departed, refused};
    int result = spec->capture[0] ? captures_open(service->captures, spec->capture, failure) : 0;
    if (result < 0)
        return result;
    struct door *door = malloc(sizeof *door);
    if (!door)
        return error_set(failure, -ENOMEM, "there is no memory to listen on %s", spec->name);
    *door = (struct door){.service = service, .spec = *spec};
    list_append(&service->doors, &door->node);
    result = listener_open(service->loop, spec, &calls, door, &door->listener, failure);
    if (!result)
        valet_remove_later(&service->valet, spec->name);
    return result;
}

static int open_link(struct service *service, const struct spec *spec, unsigned number,
                     struct failure *failure)
{
    struct confinement *confinement = &service->confinement;
    if (spec->kind == SPEC_VHOST && !confinement->maps_guests) {
        confinement->maps_guests = true;
        survive_shrinking(service->loop);
    }
    struct sheaf_link *link;
    struct lodger *lodger = lodger_new(service, spec, number, failure);
    if (!lodger)
        return -ENOMEM;
    int result = link_open_bare(lodger->guest->stack, spec, &link, failure);
    if (!result)
        result = move_in(lodger, link, failure);
    if (result < 0) {
        lodger_free(lodger);
        return result;
    }
    confinement->uses_xen |= spec_is_xen(spec);
    if (spec->kind == SPEC_RING)
        confinement->dials_ring = true;
    else if (spec->connect)
        confinement->dials_machine = true;
    else if (spec->kind == SPEC_VHOST || spec->kind == SPEC_STREAM)
        valet_remove_later(&service->valet, spec->name);
    return 0;
}

int lodgers_add_link(struct service *service, const struct spec *spec, unsigned number,
                     struct failure *failure)
{
    if (spec->kind == SPEC_LOOP)
        return error_set(failure, -EINVAL,
                         "no guest can be on a loop link; give vhost, stream, tap or ring");
    if (spec->address_count || spec->gateway_count)
        return error_set(failure, -EINVAL,
                         "the gateway has addresses of its own; leave addr= and gw= out");
    struct spec whole = *spec;
    if (!whole.settings.mtu)
        whole.settings.mtu = service->options->mtu;
    /* A Xen frontend has the address that its toolstack gave it. */
    if (spec->kind != SPEC_XEN_FRONT && mac_is_zero(&whole.settings.mac))
        whole.settings.mac = network_gateway_mac(&service->options->network);
    return spec->listen ? open_door(service, &whole, failure)
                        : open_link(service, &whole, number, failure);
}

int lodgers_add_tap(struct service *service, const char *name, const struct tap_handover *handover,
                    const struct mac_address *mac, struct failure *failure)
{
    struct spec spec = {
        .kind = SPEC_TAP,
        .settings = {.mac = *mac, .scatter_gather = true, .segmentation = true, .checksum = true},
        .handed_over = true,
        .handover = *handover,
    };
    snprintf(spec.name, sizeof spec.name, "%s", name);
    return lodgers_add_link(service, &spec, 0, failure);
}

void lodgers_close(struct service *service)
{
    LIST_EACH (node, &service->doors) {
        struct door *door = CONTAINER_OF(node, struct door, node);
        listener_close(door->listener);
        free(door);
    }
    LIST_EACH (node, &service->lodgers)
        lodger_free(CONTAINER_OF(node, struct lodger, node));
}
