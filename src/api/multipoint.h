/*
 * These calls make a link that serves many peers, each over a link of its own, called a port.
 * link/multipoint.h explains how it works. A port is a sheaf_link without addresses or a handler,
 * which stack_next_link() does not list.
 */
#ifndef API_MULTIPOINT_H
#define API_MULTIPOINT_H

#include "api/links.h"

enum multipoint_refusal {
    PORT_ADDRESS_TAKEN, /* by another port's peer */
    PORT_MAC_TAKEN,
    PORT_OUR_ADDRESS,
    PORT_BUFFERS_SHARED, /* `make_private` has failed for another port */
};

struct multipoint_owner;

struct multipoint_calls {
    /* Tells the port's peer why, and takes the port down before it delivers another frame. */
    void (*refuse)(struct multipoint_owner *owner, struct link_queue *port,
                   enum multipoint_refusal why, const struct ip_address *address);
    /* Hides what is written to these pages of the port's region from now on, for good. */
    int (*make_private)(struct link_queue *port, void *pages, size_t size);
    /* The region that the next port will have, or NULL. */
    struct region *(*next_region)(struct multipoint_owner *owner);
    /* The link is closing, and has closed its ports. */
    void (*destroy)(struct multipoint_owner *owner);
};

/* The code that supplies the ports. Embed it. */
struct multipoint_owner {
    const struct multipoint_calls *calls;
};

/* Makes a link that is down for `reason`. A failure destroys the owner. Not for a switch. */
int stack_add_multipoint(struct sheaf_stack *stack, const struct link_settings *settings,
                         struct multipoint_owner *owner, const char *reason,
                         struct sheaf_link **link);

/*
 * Makes a port of a link that has just been attached and is down. Its driver must call link_wake()
 * when a wake-up comes, because an idle port is not polled. Fails with -ENOMEM.
 */
int stack_multipoint_join(struct sheaf_link *link, struct sheaf_link *port);

/* Returns the port after this one, the first for NULL, and NULL after the last or for other links.
 */
struct sheaf_link *stack_next_port(const struct sheaf_link *link, const struct sheaf_link *port);

/* An address by which to name the port's peer, or NULL. */
const struct ip_address *stack_port_address(const struct sheaf_link *port);

/* Has the link's handler also called, as if the link had come up, when one peer of many changes. */
void stack_link_watch_ports(struct sheaf_link *link);

#endif
