/* Classifies an IP address as public, private, loopback, multicast or unroutable. */
#ifndef GATEWAY_RULES_ADDRESS_SCOPE_H
#define GATEWAY_RULES_ADDRESS_SCOPE_H

#include "base/address.h"

enum scope {
    SCOPE_PUBLIC,     /* the internet, and the ranges for documentation */
    SCOPE_PRIVATE,    /* every other range that a host can be in */
    SCOPE_LOOPBACK,   /* whatever a kernel or a translator might take for the host itself */
    SCOPE_MULTICAST,  /* multicast, and the limited broadcast */
    SCOPE_UNROUTABLE, /* IPv6 addresses that mean nothing without their link */
};

/* An IPv6 address that carries an IPv4 one has the scope of that. */
enum scope scope_of(const struct ip_address *address);

#endif
