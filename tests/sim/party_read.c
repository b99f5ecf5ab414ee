/* How a party reads, and the checks on what it gets. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "link/link.h"
#include "sim/party.h"
#include "sim/payload.h"

#define SPANS_MAX 6

static void check_bytes(const struct party *party, uint64_t offset, const void *data, size_t length)
{
    const size_t right = payload_match(data, party->other->origin + offset, length);
    if (offset + length > party->other->out.bytes)
        world_fail(party->world, "%s: got bytes that were never sent", party->name);
    else if (right < length)
        world_fail(party->world, "%s: byte %" PRIu64 " is wrong", party->name, offset + right);
}

static void check_end(const struct party *party)
{
    const struct party *other = party->other;
    if (!other->out.ended && !(other->closed && !other->aborted))
        world_fail(party->world, "%s: the stream ended, but nobody ended it", party->name);
    else if (party->in.bytes != other->out.bytes)
        world_fail(party->world, "%s: the stream ended after %" PRIu64 " of %" PRIu64 " bytes",
                   party->name, party->in.bytes, other->out.bytes);
}

/* Takes note of a read's result, whose bytes were checked. */
static void take_result(struct party *party, ptrdiff_t result)
{
    struct direction *in = &party->in;
    if (result > 0 && in->ended)
        world_fail(party->world, "%s: got data after the end or an error", party->name);
    if (result > 0) {
        in->bytes += (uint64_t)result;
        party_maybe_pause(party, in, &party->habits.reading);
    } else if (result == 0) {
        check_end(party);
        party->ended_at = party->world->now;
        in->ended = true;
    } else {
        party_refused(party, in, "reading", (int)result);
        in->ended |= result != -EAGAIN && result != -ENOMEM;
    }
    if (result >= 0)
        world_note_progress(party->world);
}

static void take_buffer(struct party *party, struct request *request, ptrdiff_t result)
{
    const size_t length = result > 0 ? MIN((size_t)result, request->length) : 0;
    if (length)
        check_bytes(party, party->in.bytes, request->buffer, length);
    request_free(request, length);
    take_result(party, result);
}

/* It differs from place to place and from read to read, so that a wrong restore shows. */
static uint8_t untouched(const struct request *request, size_t i)
{
    return (uint8_t)(i + (i >> 8) + request->length);
}

/* No frame reaches further past the bytes that a read holds. */
static void check_rest(const struct party *party, const struct request *request, ptrdiff_t result)
{
    const size_t start = result > 0 ? (size_t)result : 0;
    bool is_clean = true;
    for (size_t i = start; i < MIN(request->length, start + LINK_FRAME_MAX); i++)
        is_clean &= request->buffer[i] == untouched(request, i);
    if (!is_clean)
        world_fail(party->world, "%s: a read's buffer was changed past its result", party->name);
}

static void read_completed(const struct sheaf_completion *completion, void *context)
{
    struct request *request = context;
    struct party *party = request->party;
    request_completed(&party->in, request, completion);
    if (party->node->has_device)
        check_rest(party, request, completion->result);
    if (request->cancelled && completion->result == -ECANCELED)
        request_free(request, 0);
    else
        take_buffer(party, request, completion->result);
    party_step(party, "has a read completed", completion->result);
    party_act(party);
}

/* The stack may have finished the request already, and only its completion be due. */
static void cancel_any(struct party *party)
{
    struct list_node *entry = list_first(&party->in.requests);
    for (uint64_t skip = world_between(party->world, 1, party->in.request_count); skip > 1; skip--)
        entry = entry->next;
    struct request *request = CONTAINER_OF(entry, struct request, entry);
    const int result = sheaf_cancel(party->socket, request->buffer);
    if (result == 0)
        request->cancelled = true;
    else if (result != -ENOENT)
        world_fail(party->world, "%s: cancelling a read gave %d", party->name, result);
    party_step(party, "cancels a read", result);
}

static void post(struct party *party, size_t size)
{
    struct request *request = guarded_request(party, NULL, size);
    for (size_t i = 0; party->node->has_device && i < size; i++)
        request->buffer[i] = untouched(request, i);
    const int result =
        sheaf_post_read(party->socket, request->buffer, size, read_completed, request);
    if (result < 0) {
        request_free(request, 0);
        take_result(party, result);
        return;
    }
    request_posted(&party->in, request);
    party_step(party, "posts a read", (ptrdiff_t)size);
}

static void receive_plainly(struct party *party, size_t size)
{
    struct request *request = guarded_request(party, NULL, size);
    const ptrdiff_t result = sheaf_recv(party->socket, request->buffer, size);
    take_buffer(party, request, result);
    party_step(party, "receives", result);
}

static void peek(struct party *party, size_t size)
{
    struct sheaf_span spans[SPANS_MAX];
    const int count = sheaf_peek(party->socket, spans, world_between(party->world, 1, SPANS_MAX));
    size_t seen = 0;
    for (int i = 0; i < count && seen < size; i++) {
        const size_t length = MIN(spans[i].length, size - seen);
        check_bytes(party, party->in.bytes + seen, spans[i].data, length);
        seen += length;
    }
    if (count > 0 && (!seen || sheaf_consume(party->socket, seen) < 0))
        world_fail(party->world, "%s: cannot consume the %zu bytes it saw", party->name, seen);
    const ptrdiff_t result = count > 0 ? (ptrdiff_t)seen : count;
    take_result(party, result);
    party_step(party, "peeks", result);
}

static bool may_read(const struct party *party)
{
    return party->socket && !party->in.ended && !alarm_is_set(&party->in.pause) &&
           !world_failed(party->world);
}

void party_read(struct party *party)
{
    const struct manner *manner = &party->habits.reading;
    struct direction *in = &party->in;
    while (may_read(party)) {
        const enum way way = manner_way(party->world, manner);
        /* Posted reads come first in the stream, so other calls wait for their completions. */
        if (way == WAY_POSTED ? in->request_count >= manner->depth
                              : in->request_count > 0 || !in->ready)
            break;
        const size_t size = manner_size(party->world, manner);
        if (way == WAY_POSTED)
            post(party, size);
        else
            (way == WAY_PEEK ? peek : receive_plainly)(party, size);
    }
    if (party->socket && in->request_count && world_mishap(party->world, manner->cancel))
        cancel_any(party);
}
