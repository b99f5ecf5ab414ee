/*
 * What a net that stands in for the world leaves to its steward: echoes, and being the router that
 * the hosts on its link discover (RFC 4861 6.2).
 */
#ifndef NET_STEWARD_H
#define NET_STEWARD_H

#include "net/remote_peers.h"

/* Embed it. Its functions run while a frame is received, and may send. */
struct echo_steward {
    /* Takes an intact request to a foreign address, which starts at its ICMP header. */
    void (*request)(struct echo_steward *steward, const struct ip_info *ip_info,
                    struct packet *packet);
};

/* Likewise. */
struct link_steward {
    void (*solicited)(struct link_steward *steward);
    /* Neighbour discovery showed that a host has this address, or is about to. */
    void (*heard)(struct link_steward *steward, const struct ip_address *address);
};

/* Likewise. It serves hosts that seem to be on the link, and are reached through us. */
struct proxy_steward {
    /* Whether ARP and neighbour discovery for this address get our link address. */
    bool (*answers_for)(struct proxy_steward *steward, const struct ip_address *address);
    /* May take a whole packet for a foreign address, which starts at its transport header. */
    bool (*takes)(struct proxy_steward *steward, const struct ip_info *ip_info,
                  struct packet *packet);
    /* The link's own peer is paused, which is told again and again, or has resumed. May be NULL. */
    void (*paused)(struct proxy_steward *steward, bool is_paused);
};

/* NULL ends each. With a link steward, the interface is a router and believes no other. */
void steward_set_echo(struct net *net, struct echo_steward *steward);
void steward_set_link(struct interface *interface, struct link_steward *steward);
void steward_set_proxy(struct interface *interface, struct proxy_steward *steward);

/* Puts this in place of the generated one, which differs from stack to stack. */
int steward_set_link_local(struct interface *interface, const struct ip_address *address);

/* Takes the data of an echo reply, and sends it along a path that was just resolved. */
void steward_send_echo_reply(struct net *net, struct net_path *path, uint16_t id, uint16_t sequence,
                             unsigned header_flags, struct packet *packet);

struct advertisement {
    struct ip_address prefix;   /* of 64 bits: on the link, and for hosts to make addresses from */
    struct ip_address resolver; /* or unspecified */
    uint16_t router_seconds;
    uint32_t seconds; /* for which the prefix and the resolver hold */
};

/* Tells all hosts, with the link's MTU. */
void steward_advertise(struct interface *interface, const struct advertisement *advertisement);

/* Whether a host on the link is known to have this address. If not, the link is asked. */
bool steward_resolve(struct interface *interface, const struct ip_address *address);

/* Asks whether a host has this IPv6 address. If so, it will be heard. */
void steward_ask_for(struct interface *interface, const struct ip_address *address);

#endif
