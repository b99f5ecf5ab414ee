/* The resolvers that a resolv.conf names, and how to ask them. */
#ifndef GATEWAY_DNS_RESOLV_CONF_H
#define GATEWAY_DNS_RESOLV_CONF_H

#include <net/if.h>

#include <sheaf/core.h>

#include "base/util.h"

#define RESOLV_CONF_PATH "/etc/resolv.conf"

/* As in the C library. */
#define SERVERS_MAX 3

struct nameserver {
    struct sheaf_address address;
    char zone[IF_NAMESIZE]; /* what follows a %: an interface's name or index */
};

struct resolv_conf {
    size_t count;
    struct nameserver list[SERVERS_MAX];
    unsigned timeout; /* in seconds, for each resolver */
    unsigned attempts;
    bool rotate;
    bool over_tcp;
};

/* For how long a query waits, at however many resolvers: they are asked side by side. */
static inline uint64_t resolv_conf_total_timeout(const struct resolv_conf *servers)
{
    return servers->timeout * SECOND * servers->attempts;
}

/* Cuts `text` up. If it names no resolver, the one is 127.0.0.1. */
void resolv_conf_parse(char *text, struct resolv_conf *servers);

/* The same for all of an open file. After a failure `servers` is as it was. */
int resolv_conf_read(int fd, struct resolv_conf *servers);

/* The same for the host's own file. One that cannot be opened counts as empty. */
int resolv_conf_read_host(struct resolv_conf *servers);

bool resolv_conf_equal(const struct resolv_conf *a, const struct resolv_conf *b);

#endif
