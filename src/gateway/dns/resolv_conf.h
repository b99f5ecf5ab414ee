/* Parses the name servers and options of resolv.conf, with the C library's defaults and limits. */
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

/* How long a query waits in all. It does not depend on the number of resolvers. */
static inline uint64_t resolv_conf_total_timeout(const struct resolv_conf *servers)
{
    return servers->timeout * SECOND * servers->attempts;
}

/* Modifies `text`. If that names no resolver, 127.0.0.1 is used. */
void resolv_conf_parse(char *text, struct resolv_conf *servers);

/* The same for all of an open file. After a failure `servers` is as it was. */
int resolv_conf_read(int fd, struct resolv_conf *servers);

/* The same for the host's own file. One that cannot be opened counts as empty. */
int resolv_conf_read_host(struct resolv_conf *servers);

bool resolv_conf_equal(const struct resolv_conf *a, const struct resolv_conf *b);

#endif
