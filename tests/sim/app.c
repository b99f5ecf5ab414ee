/* Handles a simulated application's events, pauses, errors and exit. */
#include "sim/app.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "sim/conversation.h"

void app_init(struct app *app, struct conversation *conversation, struct node *node,
              const struct app_plan *app_plan)
{
    app->world = node->world;
    app->node = node;
    app->conversation = conversation;
    app->app_plan = *app_plan;
    app->origin = prng_next(&node->world->prng) >> 32;
    list_init(&app->out.requests);
    list_init(&app->in.requests);
}

bool set_options(struct world *world, struct sheaf_socket *socket,
                 const uint64_t options[OPTION_COUNT])
{
    for (enum sheaf_option option = 0; option < OPTION_COUNT; option++) {
        if (!options[option])
            continue;
        LOG(world, "option %u is %" PRIu64, option, options[option]);
        const int result = sheaf_set_option(socket, option, options[option]);
        if (result == -ENOMEM)
            return false;
        if (result < 0)
            world_fail(world, "option %u: %s", option, strerror(-result));
    }
    return true;
}

struct port *app_port(const struct app *app)
{
    struct port *port = app->conversation->plan.port;
    return app == &app->conversation->client ? port : port->peer;
}

struct sheaf_tcp_info app_info(const struct app *app)
{
    struct sheaf_tcp_info info = {.size = sizeof info, .state = "none"};
    if (app->socket)
        sheaf_tcp_info(app->socket, &info);
    return info;
}

void app_leave(struct app *app, bool abort)
{
    if (!app->socket)
        return;
    app->last_info = app_info(app);
    LOG(app->world, "%s %s in %s", app->name, abort ? "aborts" : "closes", app->last_info.state);
    LIST_EACH (entry, &app->in.requests)
        CONTAINER_OF(entry, struct request, entry)->cancelled = true;
    app->closed = true;
    app->aborted = abort;
    app->in_call = true;
    (abort ? sheaf_abort : sheaf_close)(app->socket);
    app->in_call = false;
    app->socket = NULL;
    alarm_clear(app->world, &app->quit);
    alarm_clear(app->world, &app->in.pause);
    alarm_clear(app->world, &app->out.pause);
    world_note_progress(app->world);
    conversation_watch(app->conversation);
    conversation_update(app->conversation);
}

static void quit(struct app *app)
{
    /* Closing harms nobody if the stream was whole and nothing more is on its way. */
    if (app->app_plan.aborts || !app->in.ended)
        conversation_break(app->conversation);
    app_leave(app, app->app_plan.aborts);
}

static void quit_on_time(struct alarm *alarm)
{
    quit(CONTAINER_OF(alarm, struct app, quit));
}

bool app_step(struct app *app, const char *what, ptrdiff_t result)
{
    LOG(app->world, "%s %s: %td", app->name, what, result);
    world_trace(app->world, (uint64_t)result);
    if (++app->steps == app->app_plan.quit_step && app->socket)
        quit(app);
    return app->socket != NULL;
}

void app_note_error(struct app *app, const char *call, int error)
{
    if (!conversation_allows(app->conversation, app, error))
        world_fail(app->world, "%s: %s: %s", app->name, call, strerror(-error));
    app->error = error;
    app->in.ready = true;
    conversation_break(app->conversation);
}

static void resume_writing(struct alarm *alarm)
{
    app_act(CONTAINER_OF(alarm, struct app, out.pause));
}

static void resume_reading(struct alarm *alarm)
{
    app_act(CONTAINER_OF(alarm, struct app, in.pause));
}

void app_pause(struct app *app, struct direction *direction, uint64_t duration)
{
    if (app->socket)
        alarm_set(app->world, &direction->pause, duration,
                  direction == &app->in ? resume_reading : resume_writing);
}

void app_maybe_pause(struct app *app, struct direction *direction, const struct io_plan *io_plan)
{
    struct world *world = app->world;
    if (world_fault_chance(world, io_plan->pause))
        app_pause(app, direction,
                  io_plan->uneven ? world_scale(world, 1, io_plan->pause_time)
                                  : io_plan->pause_time);
}

void app_refused(struct app *app, struct direction *direction, const char *call, int error)
{
    if (error == -EAGAIN)
        direction->ready = false;
    else if (error == -ENOMEM && node_starved_since(app->node, app->world->now))
        app_pause(app, direction, MEMORY_RETRY);
    else
        app_note_error(app, call, error);
}

enum io_mode io_plan_mode(struct world *world, const struct io_plan *io_plan)
{
    for (;;) {
        const enum io_mode io_mode = (enum io_mode)PICK(world, IO_PLAIN, IO_POSTED, IO_PEEK);
        if (io_plan->modes & io_mode)
            return io_mode;
    }
}

size_t io_plan_size(struct world *world, const struct io_plan *io_plan)
{
    return io_plan->uneven && world_chance(world, 50 * PERCENT)
               ? world_scale(world, 1, io_plan->size)
               : io_plan->size;
}

static bool is_done(const struct app *app)
{
    if (app->error)
        return app->in.ended;
    if (app->out.bytes < app->app_plan.total)
        return false;
    switch (app->app_plan.ending) {
    case END_SHUT_AND_WAIT:
        return app->in.ended && app->finished;
    case END_COUNT_BYTES:
        return app->in.ended || (app->connected && app->in.bytes == app->other->app_plan.total);
    default:
        return app->in.ended;
    }
}

void app_act(struct app *app)
{
    app->in_call = true;
    app_read(app);
    app_write(app);
    if (app->error)
        app_read(app);
    app->in_call = false;
    if (is_done(app))
        app_leave(app, false);
    conversation_update(app->conversation);
}

static void handle_events(struct sheaf_socket *socket, unsigned events, void *context)
{
    struct app *app = context;
    if (socket != app->socket || app->in_call) {
        world_fail(app->world, "%s: its handler ran %s", app->name,
                   app->in_call ? "inside a socket call" : "after it closed");
        return;
    }
    if (events & SHEAF_READABLE)
        app->in.ready = true;
    if (events & SHEAF_WRITABLE && !(events & SHEAF_FAILED)) {
        if (!app->connected)
            conversation_watch(app->conversation);
        app->out.ready = app->connected = true;
    }
    if (events & SHEAF_FINISHED) {
        app->finished = true;
        if (!app->out.ended || !(app->other->out.ended || app->other->closed))
            world_fail(app->world, "%s: finished before both streams ended", app->name);
    }
    if (events & SHEAF_FAILED)
        app_note_error(app, "its connection failed", sheaf_socket_error(socket));
    if (app_step(app, "gets events", events))
        app_act(app);
}

void app_start(struct app *app, struct sheaf_socket *socket)
{
    const struct app_plan *app_plan = &app->app_plan;
    LOG(app->world, "%s starts on %c, with %" PRIu64 " bytes to send and ending %u", app->name,
        app->node->name, app_plan->total, app_plan->ending);
    app->socket = socket;
    app->started = true;
    app->out.ready = app_plan->eager;
    world_note_progress(app->world);
    sheaf_socket_watch(socket, handle_events, app);
    if (app_plan->writing.delay)
        app_pause(app, &app->out, app_plan->writing.delay);
    if (app_plan->reading.delay)
        app_pause(app, &app->in, app_plan->reading.delay);
    if (app_plan->quit_delay)
        alarm_set(app->world, &app->quit, app_plan->quit_delay, quit_on_time);
    if (app_plan->eager)
        app_act(app);
}
