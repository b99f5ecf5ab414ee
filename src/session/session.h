/*
 * A session is one run of perf, nc or switch. It owns the loop, the stack and the links, reports
 * links that go down, and ends on SIGINT, SIGTERM or SIGHUP.
 */
#ifndef SESSION_SESSION_H
#define SESSION_SESSION_H

#include "config/spec.h"
#include "process/log.h"
#include "stat/server.h"

struct session_link {
    struct session *session;
    struct sheaf_link *link;
    char name[128];            /* KIND:NAME */
    struct sheaf_error reason; /* why it last went down */
    bool is_unreported;        /* it went down, and the user may need to know */
    bool was_reported;
    bool was_refused;
    bool expects_down; /* its peer is expected to leave */
};

struct session {
    struct sheaf_loop *loop;
    struct sheaf_stack *stack;
    struct captures *captures;
    struct stat_server *stat;
    struct stat_source stat_source;
    struct session_link links[LINKS_MAX];
    size_t link_count;
    uint64_t down_since;  /* NEVER while any link is up */
    unsigned link_downs;  /* how often the last link that was up went down */
    bool has_own_timeout; /* the user gave one, which holds even for a paused peer */
    bool is_quiet;        /* the work is done, so link changes are not reported */
    struct sheaf_error error;
};

/*
 * Times a wait for a peer. Unless the user chose the timeout, it does not count time in which the
 * peer is paused or this process is stopped.
 */
struct timeout {
    const struct session *session;
    struct sheaf_socket *socket; /* that leads to the peer; NULL for the peer of any link */
    uint64_t left;
    uint64_t checked_at;
};

struct timeout timeout_start(const struct session *session, struct sheaf_socket *socket,
                             uint64_t duration);
bool timeout_has_passed(struct timeout *timeout);

/* When to ask again. A longer gap is taken for a stop of this process. */
uint64_t timeout_next_check(const struct timeout *timeout);

/* session_close() must follow, whatever this returns. */
enum status session_open(struct session *session, const struct link_specs *specs);

/* The same without links, for a subcommand that opens its own. */
enum status session_begin(struct session *session, size_t memory_limit);

/*
 * Delivers what is left, frees everything and prints the error, if there is one. Returns `status`,
 * or STATUS_FAILED in place of STATUS_DONE after an error.
 */
enum status session_close(struct session *session, enum status status);

bool session_interrupted(void);

/* Runs the loop until something happened or `deadline` came. Fails after a signal to stop. */
bool session_wait(struct session *session, uint64_t deadline);

/* The same for a caller with a connection: it also fails once the links stayed down too long. */
bool session_wait_online(struct session *session, uint64_t deadline);

/* Waits a bounded time for a link to come up, and no longer than `limit`. */
bool session_await_link(struct session *session, uint64_t limit);

/* Reports the links that went down, which otherwise happens at the next wait. */
void session_report_link_downs(struct session *session);

/* While `expected`, the next time that each link goes down is not reported. */
void session_expect_link_down(struct session *session, bool expected);

/* calloc(), which leaves a failure in the session. */
void *session_allocate(struct session *session, size_t size);

/*
 * Memory to send from to the socket's peer, which sheaf_buffer_free() frees. It holds
 * `*count` blocks, which is lowered as far as `least` where memory is scarce, as in a Xen guest.
 */
void *session_buffer_new(struct session *session, struct sheaf_socket *socket, size_t block,
                         size_t least, size_t *count);

#endif
