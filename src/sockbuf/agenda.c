/* Queues completions, events and deferred work, and runs them in order. */
#include "sockbuf/agenda.h"

#include <errno.h>

#include "sockbuf/socket.h"

#define IDLE_REQUESTS 1024
#define HANDLERS_PER_RUN 1024 /* so that handlers that feed themselves cannot starve the links */

static struct chore *first_chore(const struct list *list)
{
    struct list_node *node = list_first(list);
    return node ? CONTAINER_OF(node, struct chore, node) : NULL;
}

static void run_chore(struct chore *chore)
{
    list_remove(&chore->node);
    chore->run(chore);
}

static void run_overdue_chores(struct timer *timer)
{
    struct chore_list *list = CONTAINER_OF(timer, struct chore_list, timer);
    struct chore *chore = NULL;
    while ((chore = first_chore(&list->chores)) &&
           chore->since + list->patience <= list->runtime->now)
        run_chore(chore);
    if (chore)
        timer_arm(&list->runtime->timers, timer, chore->since + list->patience);
}

static void chore_list_init(struct chore_list *list, struct runtime *runtime, uint64_t patience)
{
    *list = (struct chore_list){.runtime = runtime, .patience = patience};
    list->timer.fire = run_overdue_chores;
    list_init(&list->chores);
}

void chore_defer(struct chore_list *list, struct chore *chore)
{
    if (list_is_linked(&chore->node))
        return;
    chore->since = list->runtime->now;
    list_append(&list->chores, &chore->node);
    if (!timer_is_armed(&list->timer))
        timer_arm(&list->runtime->timers, &list->timer, chore->since + list->patience);
}

void agenda_init(struct agenda *agenda, struct pool *pool)
{
    agenda->pool = pool;
    slab_init(&agenda->requests, &pool->runtime->memory, sizeof(struct request), IDLE_REQUESTS);
    list_init(&agenda->completions);
    list_init(&agenda->notices);
    list_init(&agenda->pushes);
    chore_list_init(&agenda->loans, pool->runtime, RX_BORROW_TIMEOUT);
    chore_list_init(&agenda->unpushed, pool->runtime, UNPUSHED_PATIENCE);
}

void agenda_destroy(struct agenda *agenda)
{
    timer_cancel(&agenda->pool->runtime->timers, &agenda->loans.timer);
    timer_cancel(&agenda->pool->runtime->timers, &agenda->unpushed.timer);
    slab_destroy(&agenda->requests);
}

int request_new(struct agenda *agenda, const void *buffer, size_t length,
                sheaf_completion_handler *handler, void *context, struct request **request)
{
    if (!buffer || !length || !handler)
        return -EINVAL;
    if (length > REQUEST_LENGTH_MAX)
        return -EMSGSIZE;
    *request = slab_get(&agenda->requests);
    if (!*request)
        return -ENOMEM;
    **request = (struct request){
        .buffer = (uint8_t *)buffer, .length = length, .handler = handler, .context = context};
    return 0;
}

void request_complete(struct agenda *agenda, struct request *request)
{
    agenda->short_completions += request->result != (ptrdiff_t)request->length;
    list_remove(&request->node);
    list_append(&agenda->completions, &request->node);
}

bool agenda_return_loan(struct agenda *agenda)
{
    struct chore *oldest = first_chore(&agenda->loans.chores);
    if (!oldest)
        return false;
    run_chore(oldest);
    return !list_is_linked(&oldest->node);
}

void agenda_push(struct agenda *agenda, bool drained)
{
    const uint64_t now = agenda->pool->runtime->now;
    struct chore *chore = NULL;
    while ((chore = first_chore(&agenda->pushes)) &&
           (drained || chore->since + PUSH_PATIENCE <= now))
        run_chore(chore);
}

static void run_completion(struct agenda *agenda, struct request *request)
{
    const struct request done = *request;
    const struct sheaf_completion completion = {.buffer = done.buffer,
                                                .result = done.result,
                                                .flags = done.store.copied ? SHEAF_COPIED : 0};
    slab_put(&agenda->requests, request);
    done.handler(&completion, done.context);
}

static void run_notice(struct sheaf_socket *socket)
{
    const unsigned events = socket->events;
    socket->events = 0;
    socket->handler(socket, events, socket->context);
}

unsigned agenda_run(struct agenda *agenda)
{
    unsigned count = 0;
    agenda_finish_copies(agenda);
    for (; count < HANDLERS_PER_RUN && agenda_is_due(agenda); count++) {
        struct list_node *done = list_pop(&agenda->completions);
        if (done)
            run_completion(agenda, CONTAINER_OF(done, struct request, node));
        else
            run_notice(CONTAINER_OF(list_pop(&agenda->notices), struct sheaf_socket, notice));
    }
    return count;
}
