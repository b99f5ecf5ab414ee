#include "gateway/udp/yield.h"

#include <sched.h>

#include "base/util.h"
#include "os/clock.h"

#define DATAGRAM_OVERHEAD KIB   /* about what Linux charges a socket beyond the payload */
#define YIELD_AFTER (64 * KIB)  /* under a third of the default net.core.rmem_default */
#define ABSENCE_MAX MILLISECOND /* a receiver empties such a buffer sooner */
#define PAUSE_FACTOR 16
#define PAUSE_MAX (200 * MILLISECOND)

bool yielder_add(struct yielder *yielder, size_t datagrams, size_t bytes)
{
    yielder->charged += datagrams * DATAGRAM_OVERHEAD + bytes;
    return yielder->charged >= YIELD_AFTER;
}

void yielder_yield(struct yielder *yielder)
{
    const uint64_t before = sheaf_now();
    yielder->charged = 0;
    if (before < yielder->paused_until)
        return;
    sched_yield();
    const uint64_t absence = sheaf_now() - before;
    if (absence > ABSENCE_MAX)
        yielder->paused_until = before + MIN(PAUSE_FACTOR * absence, PAUSE_MAX);
}
