#include "session/session.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "api/links.h"
#include "api/sockets.h"
#include "base/util.h"
#include "capture/capture.h"
#include "config/link_open.h"
#include "drivers/xen/xen.h"
#include "process/process.h"

/* With the command's own buffers, this keeps the process under 64 MiB. */
#define STACK_MEMORY (28 * MIB)
#define QUIET_WAIT (500 * MILLISECOND)
#define PEER_WAIT (10 * SECOND)
#define LINK_DOWN_SECONDS 5
#define DRAIN_TIMEOUT (3 * SECOND)
#define TIMEOUT_STEP SECOND /* each step of a timeout counts or not as a whole */

static volatile sig_atomic_t interrupted;
static struct sheaf_wakeup *_Atomic signal_wakeup; /* for a loop that was just about to sleep */

static void on_signal(int number)
{
    (void)number;
    struct sheaf_wakeup *wakeup = signal_wakeup;
    interrupted = 1;
    if (wakeup)
        sheaf_wakeup_send(wakeup);
}

static int catch_signals(struct session *session)
{
    struct sheaf_wakeup *wakeup = NULL;
    const int result = sheaf_wakeup_new(session->loop, NULL, NULL, &wakeup);
    if (result < 0)
        return result;
    signal_wakeup = wakeup;
    const struct sigaction stop = {.sa_handler = on_signal};
    const struct sigaction ignore = {.sa_handler = SIG_IGN};
    struct sigaction hang_up; /* stays ignored under nohup */
    if (sigaction(SIGINT, &stop, NULL) < 0 || sigaction(SIGTERM, &stop, NULL) < 0 ||
        sigaction(SIGHUP, NULL, &hang_up) < 0 ||
        (hang_up.sa_handler != SIG_IGN && sigaction(SIGHUP, &stop, NULL) < 0) ||
        sigaction(SIGPIPE, &ignore, NULL) < 0 || sigaction(SIGXFSZ, &ignore, NULL) < 0)
        return -errno;
    return 0;
}

bool session_interrupted(void)
{
    return interrupted != 0;
}

static bool any_link_is_up(const struct session *session)
{
    for (size_t i = 0; i < session->link_count; i++) {
        if (sheaf_link_is_up(session->links[i].link))
            return true;
    }
    return false;
}

/* This is put off until the next wait, since the peer's last message may show that all is well. */
static void report_link_down(struct session_link *link)
{
    if (!link->is_unreported)
        return;
    if (!link->expects_down && !link->session->is_quiet) {
        struct sheaf_error what;
        snprintf(what.text, sizeof what.text, "link %s is down", link->name);
        if (link->was_reported)
            log_once(what.text, link->reason.text);
        else
            log_rate_limited("%s: %s", what.text, link->reason.text);
        link->was_reported = true;
    }
    link->is_unreported = false;
    link->expects_down = false;
}

void session_report_link_downs(struct session *session)
{
    for (size_t i = 0; i < session->link_count; i++)
        report_link_down(&session->links[i]);
}

static void on_link(struct sheaf_link *changed, const char *reason, void *context)
{
    struct session_link *link = context;
    struct session *session = link->session;
    report_link_down(link);
    if (reason == NULL) {
        /* A client whose address is taken comes up at each attempt, and is refused again. */
        if (link->was_reported && !link->was_refused && !session->is_quiet)
            log_rate_limited("link %s is up again", link->name);
        link->was_reported &= link->was_refused;
        session->down_since = NEVER;
        return;
    }
    link->was_refused = stack_link_status(changed).is_refused;
    link->is_unreported = !link->was_reported || strcmp(link->reason.text, reason) != 0;
    snprintf(link->reason.text, sizeof link->reason.text, "%s", reason);
    if (session->down_since == NEVER && !any_link_is_up(session)) {
        session->down_since = sheaf_now();
        session->link_downs++;
    }
}

enum status session_begin(struct session *session, size_t memory_limit)
{
    *session = (struct session){.down_since = sheaf_now()};
    const struct sheaf_stack_options options = {
        .size = sizeof options, .memory_limit = memory_limit, .flags = SHEAF_STACK_SCRATCH_READS};
    int result = sheaf_loop_new(&session->loop);
    if (result == 0)
        result = catch_signals(session);
    if (result == 0)
        result = sheaf_loop_new_stack(session->loop, &options, &session->stack);
    if (result == 0)
        session->captures = captures_new(session->loop);
    if (result == 0)
        result = session->captures ? stat_server_new(session->loop, &session->stat) : -ENOMEM;
    if (result < 0) {
        error_out_of_resources(&session->error, result, "start");
        return STATUS_FAILED;
    }
    stat_server_add(session->stat, &session->stat_source, session->stack);
    sigbus_protect_links(session->loop);
    link_environment_of(session->loop)->open_xen = xen_link_open;
    link_environment_of(session->loop)->log = log_once;
    return STATUS_DONE;
}

enum status session_open(struct session *session, const struct link_specs *specs)
{
    descriptors_raise_limit(); /* a listening ring takes four for each client */
    if (session_begin(session, STACK_MEMORY) != STATUS_DONE)
        return STATUS_FAILED;
    for (size_t i = 0; i < specs->count; i++) {
        const char *spec = specs->items[i];
        struct session_link *link = &session->links[i];
        const int result = sheaf_link_open(session->stack, spec, &link->link, &session->error);
        if (result < 0)
            return result == -EINVAL ? STATUS_USAGE : STATUS_FAILED;
        link->session = session;
        snprintf(link->name, sizeof link->name, "%.*s", (int)strcspn(spec, ","), spec);
        session->link_count++;
        sheaf_link_watch(link->link, on_link, link);
    }
    if (any_link_is_up(session))
        session->down_since = NEVER;
    return STATUS_DONE;
}

/* Whether the other end of a link exists and does nothing, as a stopped process. */
static bool peer_is_paused(const struct session *session)
{
    for (size_t i = 0; i < session->link_count; i++) {
        if (stack_link_status(session->links[i].link).peer_paused)
            return true;
    }
    return false;
}

struct timeout timeout_start(const struct session *session, struct sheaf_socket *socket,
                             uint64_t duration)
{
    return (struct timeout){session, socket, duration, sheaf_now()};
}

bool timeout_has_passed(struct timeout *timeout)
{
    const uint64_t now = sheaf_now();
    const uint64_t step = now - timeout->checked_at;
    const bool is_paused =
        timeout->socket ? stack_peer_is_paused(timeout->socket) : peer_is_paused(timeout->session);
    timeout->checked_at = now;
    if (timeout->session->has_own_timeout || (!is_paused && step <= 2 * TIMEOUT_STEP))
        timeout->left -= MIN(step, timeout->left);
    return timeout->left == 0;
}

/* The lower limit keeps a timeout that has nearly passed from spinning on a paused peer. */
uint64_t timeout_next_check(const struct timeout *timeout)
{
    return timeout->checked_at + MIN(MAX(timeout->left, TIMEOUT_STEP / 100), TIMEOUT_STEP);
}

/* Delivers unsent data. After a success it waits for a paused peer until a signal comes. */
static void drain_at_exit(struct session *session)
{
    struct timeout timeout = timeout_start(session, NULL, DRAIN_TIMEOUT);
    sheaf_loop_run(session->loop, 0);
    while (session->down_since == NEVER && sheaf_stack_lingering(session->stack)) {
        session->has_own_timeout |= interrupted || error_is_set(&session->error);
        if (timeout_has_passed(&timeout))
            return;
        sheaf_loop_run(session->loop, peer_is_paused(session) ? timeout_next_check(&timeout)
                                                              : sheaf_now() + MILLISECOND);
    }
}

enum status session_close(struct session *session, enum status status)
{
    session_report_link_downs(session);
    if (error_is_set(&session->error)) {
        log_message("%s", session->error.text);
        if (status == STATUS_DONE)
            status = STATUS_FAILED;
    }
    session->is_quiet = true;
    if (session->stack != NULL)
        drain_at_exit(session);
    for (size_t i = 0; i < session->link_count; i++)
        sheaf_link_watch(session->links[i].link, NULL, NULL);
    stat_server_free(session->stat);
    sheaf_stack_free(session->stack);
    if (!captures_free(session->captures) && status == STATUS_DONE)
        status = STATUS_FAILED;
    signal_wakeup = NULL;
    sheaf_loop_free(session->loop);
    return status;
}

bool session_wait(struct session *session, uint64_t deadline)
{
    session_report_link_downs(session);
    const int result = interrupted ? 0 : sheaf_loop_run(session->loop, deadline);
    if (interrupted)
        return fail_with(&session->error, "interrupted by a signal");
    if (result < 0 && result != -EINTR)
        return fail_with(&session->error, "cannot wait for events: %s", strerror(-result));
    return true;
}

/* A link that is down while its peer exists, as a paused machine's is, is waited for. */
bool session_wait_online(struct session *session, uint64_t deadline)
{
    if (session->down_since == NEVER)
        return session_wait(session, deadline);
    if (peer_is_paused(session))
        session->down_since = sheaf_now();
    const uint64_t lost_at = session->down_since + LINK_DOWN_SECONDS * SECOND;
    if (sheaf_now() >= lost_at)
        return fail_with(&session->error, "link %s stayed down for %d s; start its other end again",
                         session->links[0].name, LINK_DOWN_SECONDS);
    return session_wait(session, MIN(deadline, lost_at));
}

static bool wait_for_link(struct session *session, uint64_t duration)
{
    struct timeout timeout = timeout_start(session, NULL, duration);
    while (session->down_since != NEVER) {
        if (timeout_has_passed(&timeout) || !session_wait(session, timeout_next_check(&timeout)))
            return false;
        if (session->link_count == 1 && stack_link_status(session->links[0].link).is_refused)
            return fail_with(&session->error, "cannot join link %s", session->links[0].name);
    }
    return true;
}

bool session_await_link(struct session *session, uint64_t limit)
{
    const uint64_t timeout = MIN(limit, PEER_WAIT);
    const double seconds = (double)timeout / (double)SECOND;
    const char *name = session->links[0].name;
    if (wait_for_link(session, MIN(timeout, QUIET_WAIT)))
        return true;
    if (error_is_set(&session->error))
        return false;
    if (timeout > QUIET_WAIT)
        log_message("waiting up to %g s for the other end of link %s", seconds, name);
    if (wait_for_link(session, timeout - MIN(timeout, QUIET_WAIT)))
        return true;
    struct sheaf_link_info info = {.size = sizeof info};
    sheaf_link_info(session->links[0].link, &info);
    if (info.down_reason && strncasecmp(name, "ring", strlen("ring")) != 0)
        return fail_with(&session->error, "link %s found no peer in %g s: %s", name, seconds,
                         info.down_reason);
    return fail_with(&session->error,
                     "link %s found no peer in %g s; start another sheaf on the same path, with "
                     "'listen' in exactly one of the two specs",
                     name, seconds);
}

void session_expect_link_down(struct session *session, bool expected)
{
    for (size_t i = 0; i < session->link_count; i++)
        session->links[i].expects_down = expected;
}

void *session_allocate(struct session *session, size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        fail_with(&session->error, "out of memory");
    return memory;
}

void *session_buffer_new(struct session *session, struct sheaf_socket *socket, size_t block,
                         size_t least, size_t *count)
{
    for (;; *count = MAX(*count / 2, least)) {
        void *buffer = sheaf_buffer_new_for(socket, *count * block);
        if (buffer != NULL)
            return buffer;
        if (*count <= least)
            break;
    }
    fail_with(&session->error, "no memory for %zu bytes of send buffers", *count * block);
    return NULL;
}
