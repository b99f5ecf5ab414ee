/* Reads for a simulated application, and checks the data that it gets. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "link/link.h"
#include "sim/app.h"
#include "sim/payload.h"

#define SPANS_MAX 6

static void check_bytes(const struct app *app, uint64_t offset, const void *data, size_t length)
{
    const size_t right = payload_match(data, app->other->origin + offset, length);
    if (offset + length > app->other->out.bytes)
        world_fail(app->world, "%s: got bytes that were never sent", app->name);
    else if (right < length)
        world_fail(app->world, "%s: byte %" PRIu64 " is wrong", app->name, offset + right);
}

static void check_end(const struct app *app)
{
    const struct app *other = app->other;
    if (!other->out.ended && !(other->closed && !other->aborted))
        world_fail(app->world, "%s: the stream ended, but nobody ended it", app->name);
    else if (app->in.bytes != other->out.bytes)
        world_fail(app->world, "%s: the stream ended after %" PRIu64 " of %" PRIu64 " bytes",
                   app->name, app->in.bytes, other->out.bytes);
}

/* Takes note of a read's result, whose bytes were checked. */
static void take_result(struct app *app, ptrdiff_t result)
{
    struct direction *in = &app->in;
    if (result > 0 && in->ended)
        world_fail(app->world, "%s: got data after the end or an error", app->name);
    if (result > 0) {
        in->bytes += (uint64_t)result;
        app_maybe_pause(app, in, &app->app_plan.reading);
    } else if (result == 0) {
        check_end(app);
        app->ended_at = app->world->now;
        in->ended = true;
    } else {
        app_refused(app, in, "reading", (int)result);
        in->ended |= result != -EAGAIN && result != -ENOMEM;
    }
    if (result >= 0)
        world_note_progress(app->world);
}

static void take_buffer(struct app *app, struct request *request, ptrdiff_t result)
{
    const size_t length = result > 0 ? MIN((size_t)result, request->length) : 0;
    if (length)
        check_bytes(app, app->in.bytes, request->buffer, length);
    request_free(request, length);
    take_result(app, result);
}

/* It differs from place to place and from read to read, so that a wrong restore shows. */
static uint8_t untouched(const struct request *request, size_t i)
{
    return (uint8_t)(i + (i >> 8) + request->length);
}

/* No frame reaches further past the bytes that a read holds. */
static void check_rest(const struct app *app, const struct request *request, ptrdiff_t result)
{
    const size_t start = result > 0 ? (size_t)result : 0;
    bool is_clean = true;
    for (size_t i = start; i < MIN(request->length, start + LINK_FRAME_MAX); i++)
        is_clean &= request->buffer[i] == untouched(request, i);
    if (!is_clean)
        world_fail(app->world, "%s: a read's buffer was changed past its result", app->name);
}

static void read_completed(const struct sheaf_completion *completion, void *context)
{
    struct request *request = context;
    struct app *app = request->app;
    request_completed(&app->in, request, completion);
    if (app->node->has_device)
        check_rest(app, request, completion->result);
    if (request->cancelled && completion->result == -ECANCELED)
        request_free(request, 0);
    else
        take_buffer(app, request, completion->result);
    app_step(app, "has a read completed", completion->result);
    app_act(app);
}

/* The stack may have finished the request already, and only its completion be due. */
static void cancel_any(struct app *app)
{
    struct list_node *entry = list_first(&app->in.requests);
    for (uint64_t skip = world_between(app->world, 1, app->in.request_count); skip > 1; skip--)
        entry = entry->next;
    struct request *request = CONTAINER_OF(entry, struct request, entry);
    const int result = sheaf_cancel(app->socket, request->buffer);
    if (result == 0)
        request->cancelled = true;
    else if (result != -ENOENT)
        world_fail(app->world, "%s: cancelling a read gave %d", app->name, result);
    app_step(app, "cancels a read", result);
}

static void post(struct app *app, size_t size)
{
    struct request *request = guarded_request(app, NULL, size);
    for (size_t i = 0; app->node->has_device && i < size; i++)
        request->buffer[i] = untouched(request, i);
    const int result = sheaf_post_read(app->socket, request->buffer, size, read_completed, request);
    if (result < 0) {
        request_free(request, 0);
        take_result(app, result);
        return;
    }
    request_posted(&app->in, request);
    app_step(app, "posts a read", (ptrdiff_t)size);
}

static void receive_plainly(struct app *app, size_t size)
{
    struct request *request = guarded_request(app, NULL, size);
    const ptrdiff_t result = sheaf_recv(app->socket, request->buffer, size);
    take_buffer(app, request, result);
    app_step(app, "receives", result);
}

static void peek(struct app *app, size_t size)
{
    struct sheaf_span spans[SPANS_MAX];
    const int count = sheaf_peek(app->socket, spans, world_between(app->world, 1, SPANS_MAX));
    size_t seen = 0;
    for (int i = 0; i < count && seen < size; i++) {
        const size_t length = MIN(spans[i].length, size - seen);
        check_bytes(app, app->in.bytes + seen, spans[i].data, length);
        seen += length;
    }
    if (count > 0 && (!seen || sheaf_consume(app->socket, seen) < 0))
        world_fail(app->world, "%s: cannot consume the %zu bytes it saw", app->name, seen);
    const ptrdiff_t result = count > 0 ? (ptrdiff_t)seen : count;
    take_result(app, result);
    app_step(app, "peeks", result);
}

static bool may_read(const struct app *app)
{
    return app->socket && !app->in.ended && !alarm_is_set(&app->in.pause) &&
           !world_failed(app->world);
}

void app_read(struct app *app)
{
    const struct io_plan *io_plan = &app->app_plan.reading;
    struct direction *in = &app->in;
    while (may_read(app)) {
        const enum io_mode io_mode = io_plan_mode(app->world, io_plan);
        /* Posted reads come first in the stream, so other calls wait for their completions. */
        if (io_mode == IO_POSTED ? in->request_count >= io_plan->depth
                                 : in->request_count > 0 || !in->ready)
            break;
        const size_t size = io_plan_size(app->world, io_plan);
        if (io_mode == IO_POSTED)
            post(app, size);
        else
            (io_mode == IO_PEEK ? peek : receive_plainly)(app, size);
    }
    if (app->socket && in->request_count && world_fault_chance(app->world, io_plan->cancel))
        cancel_any(app);
}
