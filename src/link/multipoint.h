/*
 * A multipoint link joins one interface to many peers, each over a link of its own, called a port.
 * A listening ring is one. The device itself carries nothing: it has the interface's MAC address,
 * and is up while any port is.
 *
 * A host belongs to the port on which it first named its addresses in ARP or NDP, until that port's
 * peer is gone. A path to the host leads straight to the port (link_toward()), so a sender uses
 * that port's memory, limits and back-pressure, and waits for no other. Frames that are sent to the
 * device go to the port of their destination, or to all ports if that is a group. A frame for an
 * unknown host is dropped, and no frame passes from one port to another.
 *
 * When a port's peer pauses or leaves, the layer above hears of it host by host, as from a switch.
 */
#ifndef LINK_MULTIPOINT_H
#define LINK_MULTIPOINT_H

#include "api/multipoint.h"
#include "base/hash_table.h"
#include "link/link.h"

/* The addresses of one port's peer. Past the limit, the one named longest ago is forgotten. */
#define PORT_ADDRESSES_MAX 4096

struct multipoint_port {
    struct list_node node;
    struct multipoint *multipoint;
    struct link_queue *link;
    bool is_up; /* as far as the multipoint link has been told */
    bool is_paused;
    bool is_switch;
    struct list hosts; /* the one named longest ago first */
    size_t host_count;
    struct ip_address latest_source; /* one of `hosts`, or zeros */

    /* While it asks for an address that is taken, the port is not polled. */
    struct ip_address contested;
    struct timer contest_timer;
    uint64_t contest_ends;
    struct mac_address contested_mac;
    bool contests_ours;
};

struct multipoint {
    struct link_device device;
    struct link_queue link;
    struct multipoint_owner *owner;
    struct list ports;
    size_t up_count;
    size_t paused_count;
    struct multipoint_port *sole;      /* the port that is up, if just one is */
    struct multipoint_port *receiving; /* whose frame the layer above has, or had last */
    bool is_frame_spent; /* set if nobody else may act on that frame; cleared by whoever asks */
    struct table by_address;
    struct table by_mac;
    struct list awaited; /* the hosts behind a switch that has left, and may restart */
    struct timer awaited_timer;
};

static inline struct multipoint_port *multipoint_port_of(struct list_node *node)
{
    return CONTAINER_OF(node, struct multipoint_port, node);
}

/* ---- multipoint.c: the device and its ports ---- */

/* Returns NULL without memory. It ends with link_destroy(), after its ports have left. */
struct multipoint *multipoint_new(struct pool *pool, const struct link_settings *settings,
                                  struct multipoint_owner *owner);

/* `link` is down, and stays the caller's. Sets its `port`, or fails with -ENOMEM. */
int multipoint_join(struct multipoint *multipoint, struct link_queue *link);
void multipoint_leave(struct multipoint_port *port);

/* Call these between two frames, after the port's link has changed, and from its `paused`. */
void multipoint_port_changed(struct multipoint_port *port);
void multipoint_port_paused(struct multipoint_port *port);

/* link_send() for the device. */
void multipoint_send(struct multipoint *multipoint, struct packet *packet);

/* ---- multipoint_hosts.c: which host is on which port ---- */

/* Returns NULL if no port has the host. */
struct multipoint_port *multipoint_find(const struct multipoint *multipoint,
                                        const struct ip_address *address);
struct multipoint_port *multipoint_find_mac(const struct multipoint *multipoint,
                                            const struct mac_address *mac);

/*
 * The frame that is being received says that its sender has these addresses. `mac` may be zeros.
 * Returns false if the frame must be dropped: another port has one of them, or `is_ours` is set.
 */
bool multipoint_claim(struct multipoint *multipoint, const struct ip_address *address,
                      const struct mac_address *mac, bool is_ours);

/* Whether the frame that is being received may come from this address. */
bool multipoint_accepts_source(struct multipoint *multipoint, const struct ip_address *source);

/* The frame that is being received is a status message. It is reported, unless of another's host.
 */
void multipoint_take_status(struct multipoint *multipoint, enum peer_status_kind kind,
                            const struct ip_address *address);

/* An address of the port's peer that is not link-local, in IPv4 if it has one; or NULL. */
const struct ip_address *multipoint_port_address(const struct multipoint_port *port);

/* For multipoint.c. */
void hosts_report(const struct multipoint *multipoint, const struct list *hosts,
                  enum peer_status_kind kind);
void hosts_lose_port(struct multipoint_port *port);
void hosts_clear_awaited(struct multipoint *multipoint);

/* ---- For any link ---- */

/* The link that carries frames to this neighbour, or with NULL to a group. */
static inline struct link_queue *link_toward(struct link_queue *link,
                                             const struct ip_address *neighbour)
{
    const struct multipoint_port *port = NULL;
    if (link->multipoint)
        port = neighbour ? multipoint_find(link->multipoint, neighbour) : link->multipoint->sole;
    return port ? port->link : link;
}

/* Whether a sender that waits for this link would keep other peers waiting. */
static inline bool link_is_one_of_many(const struct link_queue *link)
{
    return link->port && link->port->multipoint->up_count > 1;
}

/* Has the link and all its ports, present and future, report to these calls. */
void link_set_upcalls(struct link_queue *link, const struct link_upcalls *upcalls,
                      tcp_flow_finder *find_flow);

#endif
