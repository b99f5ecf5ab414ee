/* Serves a guest's DNS queries over TCP (RFC 7766). */
#ifndef GATEWAY_DNS_TCP_SERVER_H
#define GATEWAY_DNS_TCP_SERVER_H

#include "gateway/expiry_list.h"
#include "gateway/guest.h"

struct dns_streams {
    struct gateway *gateway;
    uint8_t guest_number;
    struct expiry_list idle;
    struct expiry_list busy; /* those that are owed a reply */
    size_t unsent_bytes;
};

void dns_streams_init(struct dns_streams *streams, const struct guest *guest);

void dns_streams_reset(struct dns_streams *streams);

/* Takes a socket that was just accepted. At the limit, the longest idle one makes room. */
void dns_streams_add(struct dns_streams *streams, struct sheaf_socket *socket);

#endif
