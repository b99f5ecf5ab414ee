#include "sockbuf/wired_buffers.h"

/*
 * Wiring pays only if the buffer is posted again, so it is rate-limited to 32 MiB a second, where
 * the system call counts as 64 KiB. Half of the burst is reserved for buffers that were reused.
 */
#define BYTES_PER_SECOND (32 * MIB)
#define CALL_COST (64 * KIB)
#define BURST_TIME SECOND

static bool take_from_budget(struct wiring *wiring, uint64_t now, size_t length, bool is_reused)
{
    const uint64_t cost = (length + CALL_COST) * SECOND / BYTES_PER_SECOND;
    const uint64_t budget_used_until = MAX(wiring->budget_used_until, now) + cost;
    if (budget_used_until - now > (is_reused ? BURST_TIME : BURST_TIME / 2))
        return false;
    wiring->budget_used_until = budget_used_until;
    return true;
}

static bool is_at(const struct wired_buffer *buffer, const void *address, size_t length)
{
    return buffer->address == address && buffer->length == length;
}

void wired_use(struct wiring *wiring, struct runtime *runtime, struct wired_pair *pair,
               void *address, size_t length, bool to_fill)
{
    if (!wiring->wire || length < WIRED_LENGTH_MIN || length > WIRED_LENGTH_MAX)
        return;
    struct wired_buffer *buffer = &pair->newer;
    if (!is_at(buffer, address, length))
        *pair = (struct wired_pair){.newer = pair->older, .older = pair->newer};
    const bool is_reused =
        is_at(buffer, address, length) && buffer->generation == wiring->generation;
    if (is_reused && buffer->is_wired) {
        runtime->counters.events[EVENT_WIRED_HITS]++;
        return;
    }
    runtime->counters.events[EVENT_WIRED_MISSES]++;
    *buffer = (struct wired_buffer){address, (uint32_t)length, wiring->generation,
                                    take_from_budget(wiring, runtime->now, length, is_reused)};
    if (buffer->is_wired)
        wiring->wire(address, length, to_fill);
}
