/*
 * How the gateway's TCP bounds its memory.
 *
 * The gateway ends each connection and opens another, so a byte that it has taken from one side is
 * its own until the other side has it. Both kernels have buffers for that, which they size and
 * account for. The gateway therefore takes only what it can soon be rid of, and a connection that
 * is stalled holds nothing.
 *
 * Toward the guest, it reads from the host's socket only what the guest's window takes. The bytes
 * stay until they are acknowledged, which takes microseconds unless the guest is stopped or drops
 * them. For those cases a connection's allowance falls as the budget fills (tcp/to_guest.c). It
 * never falls to nothing, and a connection waits for the buffers of others only while they keep
 * coming back. What waits in the host's kernel is kept to what the path needs
 * (tcp/host_buffers.c).
 *
 * Toward the host there are three steps, each rarer than the one before.
 *
 * 1. The guest's window starts at 64 KiB and grows only with what the host's socket takes
 *    (tcp/windows.c). It need only cover the link to the guest: the host's kernel covers the path.
 * 2. The host's socket normally takes little beyond what it can send. Once it has been full for a
 *    while, or the budget is nearly used, it is made to take the rest as well, and the window stays
 *    closed until it has room again (tcp/stall.c). So a stalled connection costs the host's kernel
 *    about one window, far less than a program's own socket would. The first few may queue 4 MiB
 *    there, as on Linux, for a program that writes all before its peer starts to read.
 * 3. The host's kernel may refuse, when it is short of memory. Past the budget, what it does not
 *    take is then left unacknowledged, and the guest sends it again later. That costs the guest a
 *    time-out, which is why it comes last.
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

/* `memory` is what the gateway may use in all. */
static inline struct tcp_budget tcp_budget_of(size_t memory)
{
    return (struct tcp_budget){.size = MIN(memory / 8, TCP_BUDGET_MAX), .ceiling = memory / 8 * 3};
}

/* What a connection needs on its way through this machine: less, where many could stall at once. */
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
