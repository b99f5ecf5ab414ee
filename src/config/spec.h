/* Parses a link spec, KIND[:NAME][,OPTION]..., and checks its options. It opens nothing. */
#ifndef CONFIG_SPEC_H
#define CONFIG_SPEC_H

#include <sheaf/core.h>

#include "api/link_types.h"
#include "drivers/tap/tap.h"
#include "os/error.h"

#define SPEC_LENGTH_MAX 2047
#define SPEC_NAME_MAX 107 /* the path of a Unix socket */
#define SPEC_ADDRESSES_MAX 32
#define LINKS_MAX 16

/* The specs of a command line, not parsed yet. */
struct link_specs {
    const char *items[LINKS_MAX];
    size_t count;
};

enum spec_kind {
    SPEC_RING,
    SPEC_TAP,
    SPEC_TUN,
    SPEC_LOOP,
    SPEC_VHOST,
    SPEC_STREAM,
    SPEC_XEN_BACK,
    SPEC_XEN_FRONT,
};

struct spec_address {
    struct sheaf_address address;
    unsigned prefix_length;
};

struct spec {
    enum spec_kind kind;
    char name[SPEC_NAME_MAX + 1];
    char capture[SPEC_LENGTH_MAX + 1]; /* the path of pcap=, or empty */
    bool listen;                       /* of a ring */
    bool connect; /* of a virtual machine's socket, on which we otherwise listen */
    bool receive_copy;
    bool standard;   /* a ring without any extension */
    uint32_t number; /* the name of a Xen link: a domain, or an interface */
    bool has_guest_mac;
    struct mac_address guest_mac;
    bool handed_over;
    struct tap_handover handover;
    enum tap_queue tap_queue;
    struct link_settings settings;
    struct impair_settings impairment;
    size_t address_count;
    struct spec_address addresses[SPEC_ADDRESSES_MAX];
    size_t gateway_count;
    struct sheaf_address gateways[2]; /* of different families */
};

/* -EINVAL, with the cause and the cure in `error`. */
int spec_parse(const char *text, struct spec *spec, struct sheaf_error *error);

/* KIND:NAME, or just the kind if it takes no name. */
void spec_label(const struct spec *spec, char label[LINK_NAME_SIZE]);

/* Whether its name is the path of a Unix socket. */
static inline bool spec_has_path(const struct spec *spec)
{
    return spec->kind == SPEC_RING || spec->kind == SPEC_VHOST || spec->kind == SPEC_STREAM;
}

static inline bool spec_is_xen(const struct spec *spec)
{
    return spec->kind == SPEC_XEN_BACK || spec->kind == SPEC_XEN_FRONT;
}

static inline bool spec_is_impaired(const struct spec *spec)
{
    const struct impair_settings *impairment = &spec->impairment;
    return impairment->delay || impairment->rate || impairment->loss || impairment->reorder;
}

#endif
