/* A wire is one direction of the path between two ports. It delays, drops and damages frames. */
#ifndef SIM_WIRE_H
#define SIM_WIRE_H

#include "sim/frame.h"

#define WIRE_FLOWS 16

/* A zeroed plan is a perfect wire. Every uint32_t but the MTU is a chance. */
struct wire_plan {
    uint64_t delay;
    uint64_t rate; /* bits a second; 0 for no limit */
    size_t queue;  /* bytes that may wait for that rate */
    uint32_t path_mtu;
    bool black_hole;   /* what exceeds the path's MTU vanishes without ICMP */
    bool cuts;         /* like a real wire, it carries no large frames or partial checksums */
    bool pads;         /* short Ethernet frames */
    unsigned stripped; /* enum strip */

    uint32_t loss;
    uint32_t syn_loss;
    uint32_t fin_loss;
    uint32_t update_loss; /* of ACKs that only open the window */
    uint32_t link_down;
    uint64_t link_down_time;
    uint32_t duplication;
    uint32_t reordering;
    uint64_t max_lateness; /* how far behind a duplicate or a reordered frame can be */
    uint32_t corruption;
    uint32_t marking;
};

/* Sees each frame before the wire does, and returns false to lose it. */
typedef bool wire_filter(void *context, const struct frame *frame);

struct wire {
    struct world *world;
    struct port *from;
    struct wire_plan plan;
    wire_filter *filter;
    void *filter_context;

    struct list in_flight;
    uint64_t busy_until;
    uint64_t link_down_until;
    struct segment latest[WIRE_FLOWS]; /* by a hash of the ports */
};

/* Takes a dissected frame. */
void wire_carry(struct wire *wire, struct frame *frame);

#endif
