/* Opens the process's stack when the program first needs it. */
#include "preload/frame/stack.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "api/links.h"
#include "api/stack.h"
#include "config/linger_link.h"
#include "config/spec.h"
#include "os/internal_fd.h"
#include "preload/ending.h"
#include "preload/fd/log.h"
#include "preload/launch/settings.h"
#include "preload/libc.h"
#include "preload/memory/heap.h"
#include "preload/process/exit.h"
#include "preload/sockets/links.h"
#include "preload/thread/background.h"
#include "stat/server.h"

#define STACK_MEMORY (1024 * MIB)

/* For the process that had the links to end, and for a ring's other end to answer. */
#define CLAIM_TIMEOUT SECOND
#define CLAIM_RETRY (10 * MILLISECOND)
#define RING_TIMEOUT SECOND

struct opened {
    int claim;
    struct sheaf_loop *loop;
    struct sheaf_stack *stack;
    struct stat_server *stat;
    struct sheaf_link *links[SETTINGS_LINKS_MAX];
    struct share *shares[SETTINGS_LINKS_MAX]; /* once it lingers */
};

struct sheaf_loop *process_loop;
static struct opened opened;
static struct stat_source stat_source;
static bool was_refused;
static uint64_t reported_losses;
static bool had_peer;

/* An abstract name is held by one socket, and is free again however its process ends. */
static int claim_links(int fd)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "sheaf-exec/%s",
             settings_get()->run_name);
    const uint64_t deadline = was_refused ? 0 : sheaf_now() + CLAIM_TIMEOUT;
    while (REAL(bind)(fd, (const struct sockaddr *)&address, sizeof address) < 0) {
        if (errno != EADDRINUSE || sheaf_now() >= deadline)
            return -errno;
        nanosleep(&(struct timespec){.tv_nsec = CLAIM_RETRY}, NULL);
    }
    return 0;
}

static int open_stack(struct opened *made)
{
    const struct sheaf_stack_options options = {.size = sizeof options,
                                                .memory_limit = STACK_MEMORY};
    made->claim = internal_fd(REAL(socket)(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    int result = made->claim < 0 ? -errno : claim_links(made->claim);
    was_refused = result == -EADDRINUSE;
    if (was_refused)
        return log_error(result, "another process of this 'sheaf exec' has the links, which "
                                 "serve one at a time; give each its own 'sheaf exec'");
    if (result == 0)
        result = sheaf_loop_new(&made->loop);
    if (result == 0)
        result = sheaf_loop_new_stack(made->loop, &options, &made->stack);
    if (result == 0)
        result = stat_server_new(made->loop, &made->stat);
    if (result < 0)
        return log_error(result, "cannot start the stack: %s; check the limits in 'ulimit -a'",
                         strerror(-result));
    stat_server_add(made->stat, &stat_source, made->stack);
    return 0;
}

/* TCP would wait for the ring by itself, but the first datagrams would be lost. */
static void await_ring(struct sheaf_loop *loop, const char *text, const struct sheaf_link *link)
{
    struct spec spec;
    struct failure failure;
    if (spec_parse(text, &spec, &failure) < 0 || spec.kind != SPEC_RING || spec.listen)
        return;
    const uint64_t deadline = sheaf_now() + RING_TIMEOUT;
    while (!sheaf_link_is_up(link) && sheaf_loop_run(loop, deadline) != 0 && sheaf_now() < deadline)
        continue;
}

static uint64_t bytes_lost(struct sheaf_stack *stack)
{
    return stack_pool(stack)->runtime->counters.events[EVENT_TCP_BYTES_LOST];
}

void links_mark_losses_reported(void)
{
    reported_losses = bytes_lost(opened.stack);
}

uint64_t links_take_losses(void)
{
    const uint64_t lost = bytes_lost(opened.stack) - reported_losses;
    links_mark_losses_reported();
    return lost;
}

bool links_have_lost_peers(void)
{
    for (const struct sheaf_link *each = NULL; (each = stack_next_link(opened.stack, each));) {
        const struct link_status link = stack_link_status(each);
        if (!link.is_loopback && (link.up || link.has_peer))
            return false;
    }
    return had_peer;
}

/* A program that goes on to its next peer, as a server does, has not failed. */
static void on_link(struct sheaf_link *link, const char *reason, void *context)
{
    had_peer |= !reason;
    if (!reason)
        reported_losses = bytes_lost(context);
    else if (linger_link_is_gone(link))
        log_error(0, "link %s is down: %s", stack_link_status(link).name, reason);
    if (reason)
        sockets_wake_senders();
}

static int open_all(struct opened *made)
{
    const struct settings *settings = settings_get();
    int result = open_stack(made);
    for (size_t i = 0; result == 0 && i < settings->spec_count; i++) {
        struct sheaf_link *link = NULL;
        struct sheaf_error error;
        result = sheaf_link_open(made->stack, settings->specs[i], &link, &error);
        if (result < 0)
            return log_error(result, "%s", error.text);
        stack_link_read_between_polls(link);
        made->links[i] = link;
        had_peer |= sheaf_link_is_up(link) && !stack_link_status(link).is_loopback;
        sheaf_link_watch(link, on_link, made->stack);
        await_ring(made->loop, settings->specs[i], link);
    }
    if (result == 0 && (result = background_start()) < 0)
        log_error(result, "cannot start a thread: %s; check 'ulimit -u'", strerror(-result));
    return result;
}

static void close_all(const struct opened *made)
{
    stat_server_free(made->stat);
    sheaf_loop_free(made->loop);
    if (made->claim >= 0)
        close(made->claim);
}

int links_open(struct sheaf_stack **stack)
{
    if (!process_loop) {
        struct opened made = {0};
        if (open_all(&made) < 0) {
            close_all(&made);
            return -ENETDOWN;
        }
        opened = made;
        process_loop = made.loop;
        heap_trim_with(stack_memory(made.stack));
        farewell_prepare_for();
    }
    *stack = opened.stack;
    return 0;
}

struct sheaf_stack *links_stack(void)
{
    return process_loop ? opened.stack : NULL;
}

void process_adopt_stack(void)
{
    const struct settings *settings = settings_get();
    /* Its socket is named after the parent. */
    stat_server_free(opened.stat);
    opened.stat = NULL;
    if (stat_server_new(opened.loop, &opened.stat) == 0)
        stat_server_add(opened.stat, &stat_source, opened.stack);
    for (size_t i = 0; i < settings->spec_count; i++) {
        struct spec spec;
        struct failure failure;
        sheaf_link_watch(opened.links[i], NULL, NULL);
        if (spec_parse(settings->specs[i], &spec, &failure) == 0)
            opened.shares[i] = share_new(opened.stack, opened.links[i], &spec);
    }
    close(opened.claim);
    opened.claim = -1;
}

bool process_review_shares(void)
{
    bool in_use = false;
    for (size_t i = 0; i < SETTINGS_LINKS_MAX; i++) {
        share_update(opened.shares[i]);
        in_use |= share_is_in_use(opened.shares[i]);
    }
    return in_use;
}

void links_close(void)
{
    close_all(&opened);
    process_loop = NULL;
}

void links_forget(void)
{
    process_loop = NULL;
    was_refused = false;
    reported_losses = 0;
    had_peer = false;
}
