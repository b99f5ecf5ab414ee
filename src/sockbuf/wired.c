/* Which buffers are wired: two for each socket, within the stack's allowance. */
#include "sockbuf/wired.h"

/*
 * Wiring pays only if the buffer comes back, so it is rationed: 32 MiB a second, where the system
 * call counts as 64 KiB. Half of what can be saved up is kept for buffers that did come back.
 */
#define ALLOWANCE_BYTES_A_SECOND (32 * MIB)
#define CALL_COST (64 * KIB)
#define SAVINGS_MAX SECOND

static bool afford(struct wiring *wiring, uint64_t now, size_t length, bool came_back)
{
    const uint64_t cost = (length + CALL_COST) * SECOND / ALLOWANCE_BYTES_A_SECOND;
    const uint64_t paid_until = MAX(wiring->paid_until, now) + cost;
    if (paid_until - now > (came_back ? SAVINGS_MAX : SAVINGS_MAX / 2))
        return false;
    wiring->paid_until = paid_until;
    return true;
}

static bool is_at(const struct wired_buffer *buffer, const void *address, size_t length)
{
    return buffer->address == address && buffer->length == length;
}

void wired_use(struct wiring *wiring, struct runtime *runtime, struct wired_pair *pair,
               void *address, size_t length, bool to_fill)
{
    if (!wiring->wirer || length < WIRED_LENGTH_MIN || length > WIRED_LENGTH_MAX)
        return;
    struct wired_buffer *buffer = &pair->newer;
    if (!is_at(buffer, address, length))
        *pair = (struct wired_pair){.newer = pair->older, .older = pair->newer};
    const bool came_back =
        is_at(buffer, address, length) && buffer->generation == wiring->generation;
    if (came_back && buffer->is_wired) {
        runtime->counters.events[EVENT_WIRED_HITS]++;
        return;
    }
    runtime->counters.events[EVENT_WIRED_MISSES]++;
    *buffer = (struct wired_buffer){address, (uint32_t)length, wiring->generation,
                                    afford(wiring, runtime->now, length, came_back)};
    if (buffer->is_wired)
        wiring->wirer->wire(address, length, to_fill);
}
