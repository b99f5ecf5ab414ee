/* This header defines the link limits, settings and callbacks that code above the core uses too. */
#ifndef API_LINK_TYPES_H
#define API_LINK_TYPES_H

#include "base/address.h"
#include "base/list.h"
#include "base/util.h"

#define LINK_MTU_MIN 576
#define LINK_MTU_DEFAULT 1500
#define LINK_MTU_MAX 65521

#define LINK_NAME_SIZE 120
#define LINK_REASON_SIZE 160

#define IMPAIR_CERTAIN 1000000U /* probabilities are in parts per million */

struct packet;

/* What the user asked for. A driver negotiates less if it or its peer must. */
struct link_settings {
    uint32_t mtu;           /* 0 lets the driver choose */
    struct mac_address mac; /* zeros for a random one */
    bool scatter_gather;
    bool segmentation;
    bool checksum;
};

/* Network emulation for what a link sends, like Linux's netem. Zeros impair nothing. */
struct impair_settings {
    uint64_t delay;
    uint64_t rate; /* bits a second */
    size_t queue;  /* bytes that may wait for the bottleneck; 0 for a default */
    uint32_t loss;
    uint32_t reorder;
    uint64_t seed;
};

struct tcp_flow_key {
    struct ip_address source;
    struct ip_address destination;
    uint16_t source_port;
    uint16_t destination_port;
};

struct link_traffic {
    uint64_t frames;
    uint64_t bytes;
};

/* How full a link's rings are. All zeros for a link without rings. */
struct link_usage {
    uint32_t ring_slots;     /* in each direction */
    uint32_t sending_slots;  /* that the peer has yet to answer */
    uint32_t arriving_slots; /* that hold frames which we have not taken, or have borrowed */
    uint32_t grants;         /* in the grant table, which other links may share */
    uint32_t grants_held;
};

/* A sender that waits for room. `resume` is called once it is off the list, and must not send. */
struct link_waiter {
    struct list_node node;
    void (*resume)(struct link_waiter *waiter);
};

/* Sees each frame that a driver receives, before anything else does. Embed it. */
struct link_steering {
    /* Returns whether it has taken the frame. */
    bool (*takes)(struct link_steering *steering, struct packet *packet);
};

/* Records each frame that a driver sends or receives. Embed it. */
struct link_capture {
    /* Copies a frame over the previous one, because a driver that sends it may free it. */
    void (*copy)(struct link_capture *capture, const struct packet *packet);
    /* Follows each copy, and says whether that frame has been sent or received. */
    void (*record)(struct link_capture *capture, bool has_passed);
};

#endif
