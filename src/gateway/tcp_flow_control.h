/*
 * Keeps the memory budget of the gateway's TCP relays, and explains their flow control.
 *
 * The gateway terminates each connection and opens another, so it must hold every byte that it has
 * acknowledged on one side until the other side has it. Both kernels already have buffers for
 * that, which they size and account for. The gateway therefore takes only what it can soon pass on,
 * and a stalled connection holds none of its memory. Back-pressure runs from end to end: a reader
 * that pauses closes the real sender's window, for as long as it likes.
 *
 * Host to guest (tcp/to_guest.c). A relay reads from the host's socket only what the guest's window
 * takes; the rest stays in the host's kernel, whose buffer is kept to what the path needs
 * (tcp/socket_buffers.c). Bytes that were read are held until the guest acknowledges them. That
 * takes microseconds unless the guest is stopped or drops them, and for those cases a relay's
 * allowance falls as the budget fills. It never falls to zero, so every connection makes progress.
 * When many fast downloads share the budget, they queue for long reads instead of each making short
 * ones, but only while the guest keeps acknowledging.
 *
 * Guest to host. There are three steps, each rarer than the one before.
 *
 * 1. The guest's window starts at 64 KiB and grows only with what the host's socket takes
 *    (tcp/receive_window.c). It has to cover only the link: the host's kernel covers the path.
 * 2. The host's socket normally takes little beyond what it can send (TCP_NOTSENT_LOWAT), which
 *    keeps the bytes in the CPU's cache. Once it has been full for a while, or the budget is nearly
 *    used, that limit is lifted until it has taken the backlog, and the guest's window stays closed
 *    until the socket has room again (tcp/to_host.c). A stalled connection thus costs the host's
 *    kernel about one window, far less than a program's own socket would. The first few to stall
 *    get a raised limit of 4 MiB, as on Linux, for a program that writes all before its peer reads.
 * 3. The host's kernel may refuse the backlog when it is short of memory. Past the budget, those
 *    bytes are left unacknowledged and dropped, and the guest retransmits them. That costs the
 *    guest a timeout, which is why it comes last.
 *
 * With several guests, each gets a share of what the others have left, and a time slice in each
 * round of the loop (guest.h). When a guest is done with a connection whose peer has not taken
 * everything, the socket lingers (linger.h).
 */
#ifndef GATEWAY_TCP_FLOW_CONTROL_H
#define GATEWAY_TCP_FLOW_CONTROL_H

#include "base/util.h"

#define TCP_BUDGET_MAX (16 * MIB)
#define TCP_BUDGET_PER_CONNECTION (20 * KIB)

/* Of all guests together. */
struct tcp_budget {
    size_t size;       /* for each direction */
    size_t ceiling;    /* however many connections there are */
    size_t for_hosts;  /* received, and not passed on. In memory it takes a third more. */
    size_t for_guests; /* the capacity of buffers that are not acknowledged */
    size_t connections;
    size_t in_kernel;       /* what stalled connections may queue in the host's sockets */
    int send_buffer_max;    /* that SO_SNDBUF can give; 0 until it is needed */
    int receive_buffer_max; /* likewise */
};

/* Adds to `total` what a thread's `copy` has counted since it was `before`, and renews the copy. */
static inline void tcp_budget_exchange(struct tcp_budget *total, struct tcp_budget *copy,
                                       const struct tcp_budget *before)
{
    copy->for_hosts = total->for_hosts += copy->for_hosts - before->for_hosts;
    copy->for_guests = total->for_guests += copy->for_guests - before->for_guests;
    copy->connections = total->connections += copy->connections - before->connections;
    copy->in_kernel = total->in_kernel += copy->in_kernel - before->in_kernel;
}

/* The window that a local connection needs. It is less if many could stall at once. */
static inline size_t tcp_budget_near_window(const struct tcp_budget *budget)
{
    return MIN(MAX(256 * MIB / MAX(budget->connections, 1), MIB), 4 * MIB);
}

/* `size`, and a little for each connection. */
static inline size_t tcp_budget_extended(const struct tcp_budget *budget, size_t size)
{
    return MIN(size + budget->connections * TCP_BUDGET_PER_CONNECTION, budget->ceiling);
}

#endif
