/* Lists the options of a link spec, each with the function that parses its value. */
#ifndef CONFIG_SPEC_OPTION_H
#define CONFIG_SPEC_OPTION_H

#include "config/spec.h"

enum spec_option_id {
    OPTION_ADDR,
    OPTION_GW,
    OPTION_MAC,
    OPTION_MTU,
    OPTION_SG,
    OPTION_TSO,
    OPTION_CSUM,
    OPTION_PCAP,
    OPTION_DELAY,
    OPTION_RATE,
    OPTION_QUEUE,
    OPTION_LOSS,
    OPTION_REORDER,
    OPTION_SEED,
    OPTION_FD,
    OPTION_TXQUEUELEN,
    OPTION_LISTEN,
    OPTION_CONNECT,
    OPTION_RX_COPY,
    OPTION_STANDARD,
    OPTION_GUEST_MAC,
    OPTION_COUNT,
};

struct spec_option {
    const char *name;
    /* NULL for an option that only sets the bool at `flag`. */
    const char *(*read)(const char *value, struct spec *spec);
    const char *example; /* of a value; NULL if the option takes none */
    unsigned kinds;      /* a bit for each enum spec_kind that has it */
    bool repeatable;
    size_t flag; /* an offset in struct spec */
};

extern const struct spec_option spec_options[OPTION_COUNT];

/* Stores the value and returns NULL, or returns what is wrong with it. */
const char *spec_option_read(const struct spec_option *option, const char *value,
                             struct spec *spec);

#endif
