/* Writes for a simulated application, with plain and posted calls. */
#include <errno.h>

#include "sim/app.h"
#include "sim/payload.h"
#include "sim/port.h"

static void write_completed(const struct sheaf_completion *completion, void *context)
{
    struct request *request = context;
    struct app *app = request->app;
    const ptrdiff_t result = completion->result;
    request_completed(&app->out, request, completion);
    if (request->cancelled ? result != -ECANCELED
                           : result >= 0 && result != (ptrdiff_t)request->length)
        world_fail(app->world, "%s: a write of %zu completed with %td", app->name, request->length,
                   result);
    else if (!request->cancelled && result < 0)
        app_note_error(app, "a posted write", (int)result);
    request_free(request, request->length);
    world_note_progress(app->world);
    app_step(app, "has a write completed", result);
    app_act(app);
}

/* Only the newest write is taken back, since those behind any other hold the wrong bytes. */
static void cancel_newest(struct app *app, struct request *request)
{
    const int result = sheaf_cancel(app->socket, request->buffer);
    if (result == 0) {
        request->cancelled = true;
        app->out.bytes -= request->length;
    } else if (result != -EBUSY && !(result == -ENOENT && sheaf_socket_error(app->socket))) {
        world_fail(app->world, "%s: cancelling a write gave %d", app->name, result);
    }
    app_step(app, "cancels a write", result);
}

static void post(struct app *app, struct request *request)
{
    const size_t length = request->length;
    const int result =
        sheaf_post_write(app->socket, request->buffer, length, write_completed, request);
    if (result < 0) {
        request_free(request, 0);
        app_refused(app, &app->out, "posting a write", result);
        return;
    }
    request_posted(&app->out, request);
    app->out.bytes += length;
    if (app_step(app, "posts a write", (ptrdiff_t)length) &&
        world_fault_chance(app->world, app->app_plan.writing.cancel))
        cancel_newest(app, request);
}

static void send_plainly(struct app *app, struct request *request)
{
    const ptrdiff_t result = sheaf_send(app->socket, request->buffer, request->length);
    if (result == 0 || result > (ptrdiff_t)request->length)
        world_fail(app->world, "%s: sending %zu gave %td", app->name, request->length, result);
    request_free(request, result > 0 ? (size_t)result : 0);
    if (result > 0)
        app->out.bytes += (uint64_t)result;
    else
        app_refused(app, &app->out, "sending", (int)result);
    app_step(app, "sends", result);
}

static bool may_write(const struct app *app)
{
    const struct app_plan *app_plan = &app->app_plan;
    return app->socket && !app->error && !app->out.ended && !world_failed(app->world) &&
           !alarm_is_set(&app->out.pause) && (app->connected || app_plan->eager) &&
           (app_plan->ending != END_REPLY || app->in.ended);
}

static void shut_down(struct app *app)
{
    const int result = sheaf_shutdown(app->socket);
    if (result < 0)
        app_refused(app, &app->out, "shutting down", result);
    else
        app->out.ended = true;
    app_step(app, "shuts down", result);
}

void app_write(struct app *app)
{
    const struct app_plan *app_plan = &app->app_plan;
    const struct io_plan *io_plan = &app_plan->writing;
    struct direction *out = &app->out;
    while (may_write(app) && out->bytes < app_plan->total) {
        const enum io_mode io_mode = io_plan_mode(app->world, io_plan);
        if (io_mode == IO_POSTED ? out->request_count >= io_plan->depth : !out->ready)
            return;
        const size_t size = io_plan_size(app->world, io_plan);
        const bool in_place =
            io_mode == IO_POSTED && app_plan->uses_link_memory && !app->world->ending;
        struct sheaf_link *link = in_place ? app_port(app)->link : NULL;
        struct request *request =
            guarded_request(app, link, MIN(size, app_plan->total - out->bytes));
        payload_fill(request->buffer, app->origin + out->bytes, request->length);
        (io_mode == IO_POSTED ? post : send_plainly)(app, request);
        app_maybe_pause(app, out, io_plan);
    }
    if (may_write(app) && app_plan->ending <= END_SHUT_AND_LEAVE)
        shut_down(app);
}
