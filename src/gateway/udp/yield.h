/*
 * Lets a receiver that shares the gateway's core run before its socket overflows.
 *
 * UDP has no back-pressure, and a socket of Linux's default size holds about 90 datagrams. The
 * gateway forwards that many in a fraction of its time slice, and a receiver that it wakes does not
 * always preempt it. So it calls sched_yield() after each part of such a buffer, which costs next
 * to nothing if nobody waits. A busy program would keep the core for a whole time slice instead,
 * so after a long absence the gateway stops yielding for many times as long.
 */
#ifndef GATEWAY_UDP_YIELD_H
#define GATEWAY_UDP_YIELD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One for each thread. It starts zeroed. */
struct yielder {
    size_t charged; /* what receivers' sockets have been charged since the latest yield */
    uint64_t paused_until;
};

/* Counts datagrams that are on their way. If it returns true, deliver them and then yield. */
bool yielder_add(struct yielder *yielder, size_t datagrams, size_t bytes);
void yielder_yield(struct yielder *yielder);

#endif
