/* Allocates guarded buffers for posted reads and writes, and checks their completions. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "sim/app.h"

#define GUARD_SIZE ((size_t)16)
#define GUARD_BYTE 0xc3

struct request *guarded_request(struct app *app, struct sheaf_link *link, size_t length)
{
    const size_t lead = GUARD_SIZE + world_scale(app->world, 1, MIN(length, 4 * KIB)) - 1;
    const size_t size = lead + length + GUARD_SIZE;
    struct request *request = must_have(malloc(sizeof *request));
    uint8_t *block = link ? node_buffer_new(app->node, link, size) : NULL;
    *request = (struct request){.app = app, .length = length, .in_link_memory = block != NULL};
    if (!block)
        block = app->node->plan.paged ? allocate_repeatably(size) : must_have(malloc(size));
    request->block = block;
    request->buffer = block + lead;
    memset(request->buffer - GUARD_SIZE, GUARD_BYTE, GUARD_SIZE);
    memset(request->buffer + length, GUARD_BYTE, GUARD_SIZE);
    return request;
}

void request_free(struct request *request, size_t used)
{
    if (request->in_link_memory && !request->app->node->stack) {
        free(request); /* it never completed, and its buffer went with the stack */
        return;
    }
    const uint8_t *before = request->buffer - GUARD_SIZE;
    const uint8_t *after = request->buffer + request->length;
    for (size_t i = 0; i < GUARD_SIZE; i++) {
        if (before[i] != GUARD_BYTE || after[i] != GUARD_BYTE)
            world_fail(request->app->world, "%s: a buffer was overrun", request->app->name);
    }
    explicit_bzero(request->buffer, MIN(used, request->length));
    if (request->in_link_memory)
        node_buffer_free(request->app->node, request->block);
    else
        free(request->block);
    free(request);
}

void request_posted(struct direction *direction, struct request *request)
{
    list_append(&direction->requests, &request->entry);
    direction->request_count++;
}

/* A request that is cancelled empty has no place in the stream, and so none in the order. */
static bool is_overtaking(const struct direction *direction, const struct request *request)
{
    LIST_EACH (entry, &direction->requests) {
        const struct request *earlier = CONTAINER_OF(entry, struct request, entry);
        if (earlier == request || !earlier->cancelled)
            return earlier != request;
    }
    return true;
}

void request_completed(struct direction *direction, struct request *request,
                       const struct sheaf_completion *completion)
{
    struct app *app = request->app;
    if (app->in_call)
        world_fail(app->world, "%s: a completion ran inside a socket call", app->name);
    if (completion->buffer != request->buffer || completion->result > (ptrdiff_t)request->length)
        world_fail(app->world, "%s: a completion does not fit its request", app->name);
    if (!(request->cancelled && completion->result == -ECANCELED) &&
        is_overtaking(direction, request))
        world_fail(app->world, "%s: a request completed out of order", app->name);
    list_remove(&request->entry);
    direction->request_count--;
}
