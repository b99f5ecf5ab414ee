/* The names of pasta's flags, and what is said about them. */
#ifndef CLI_COMPAT_PASTA_FLAGS_H
#define CLI_COMPAT_PASTA_FLAGS_H

#include <getopt.h>

#include "process/log.h"

#define PASTA_LETTERS ":46a:D:defg:hI:i:l:M:m:n:o:P:p:qS:T:t:U:u:"

/* Those without a letter. */
enum {
    PASTA_CONFIG_NET = 256,
    PASTA_DNS_FORWARD,
    PASTA_MAP_GUEST_ADDR,
    PASTA_MAP_HOST_LOOPBACK,
    PASTA_NETNS,
    PASTA_NETNS_ONLY,
    PASTA_NO_DHCP,
    PASTA_NO_MAP_GW,
    PASTA_NO_NDP,
    PASTA_NO_NETNS_QUIT,
    PASTA_NO_RA,
    PASTA_NS_MAC_ADDR,
    PASTA_OUTBOUND_IF4,
    PASTA_OUTBOUND_IF6,
    PASTA_USERNS,
    PASTA_VERSION,
    PASTA_ALWAYS_SO,
    PASTA_REFUSED,
};

extern const struct option pasta_flags[];
extern const char pasta_usage[];

/* Explains a flag that getopt_long() just returned and that we do not take. Returns false. */
bool pasta_flags_refuse(int flag, int index, char *const *words, struct sheaf_error *error);

#endif
