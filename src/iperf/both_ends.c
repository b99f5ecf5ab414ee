/*
 * A test within one stack, over its loopback link. Client and server are both written to wait, so
 * the server runs as a coroutine: it gets a turn whenever the client waits, and yields in place of
 * waiting itself. One thread uses the stack throughout.
 */
#include <errno.h>

#include "cli/perf/perf.h"
#include "iperf/coroutine.h"
#include "process/process_tree.h"

/* Handlers move the data, and a turn costs two system calls, so the server gets few unasked. */
#define TURN_INTERVAL MILLISECOND

struct both_ends {
    struct session server; /* shares the client's loop, stack and links */
    struct perf_options options;
    uint64_t server_deadline;
    uint64_t next_turn;
    bool server_done;
    bool client_done;
};

/* The coroutine takes no argument, and the server's last requests complete after its end. */
static struct both_ends ends;

static void run_server(void)
{
    perf_run_server(&ends.server, &ends.options);
    ends.server_done = true;
    ends.server_deadline = NEVER;
}

static int yield_to_client(struct sheaf_loop *loop, uint64_t deadline)
{
    (void)loop;
    ends.server_deadline = deadline;
    if (!ends.client_done)
        coroutine_yield();
    return ends.client_done ? -ECANCELED : 1;
}

static void give_server_a_turn(void)
{
    if (!ends.server_done)
        coroutine_resume();
}

static int run_for_both(struct sheaf_loop *loop, uint64_t deadline)
{
    const uint64_t now = sheaf_now();
    if (now < MIN(ends.next_turn, ends.server_deadline)) {
        deadline = MIN(deadline, ends.next_turn);
    } else {
        give_server_a_turn();
        ends.next_turn = now + TURN_INTERVAL;
    }
    return sheaf_loop_run(loop, MIN(deadline, ends.server_deadline));
}

void perf_run_both_ends(struct session *session, const struct perf_options *options)
{
    ends.server = *session;
    ends.server.run_loop = yield_to_client;
    ends.options = *options;
    ends.options.server = true;
    ends.options.one_off = true;
    ends.options.unseen = true;
    const int result = coroutine_init(run_server);
    if (result < 0) {
        process_explain_limit(&session->error, result, "the server");
        return;
    }

    give_server_a_turn();
    session->run_loop = run_for_both;
    perf_run_client(session, options);
    session->run_loop = sheaf_loop_run;
    ends.client_done = true;
    give_server_a_turn();
}
