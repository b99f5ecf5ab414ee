#include "preload/sockets/links.h"

#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "api/multipoint.h"
#include "api/stack.h"
#include "config/link_open.h"
#include "drivers/linger/client.h"
#include "os/internal_fd.h"
#include "os/unix_socket.h"
#include "preload/fd/holders.h"
#include "preload/fd/log.h"
#include "preload/launch/settings.h"
#include "preload/libc.h"
#include "preload/memory/heap.h"
#include "preload/memory/mappings.h"
#include "preload/shared/client.h"
#include "preload/shared/rendezvous.h"
#include "preload/shared/shared.h"
#include "preload/sockets/socket.h"
#include "preload/thread/drive.h"
#include "preload/thread/thread.h"
#include "stat/server.h"

#define STACK_MEMORY (1024 * MIB)

/* How long to wait for the process that has taken the run's name to listen, and for a ring's peer
 * to answer. */
#define CLAIM_TIMEOUT SECOND
#define CLAIM_RETRY (10 * MILLISECOND)
#define RING_TIMEOUT SECOND

static struct links {
    struct sheaf_loop *loop;
    struct sheaf_stack *stack;
    /* Those of the program and, once the stack has moved, of its new process */
    struct stat_server *stats[2];
    struct stat_source stat_sources[2];
    struct sheaf_link *each[SETTINGS_LINKS_MAX];
    uint64_t reported_losses;
    bool had_peer;
    bool tried_loopback;
} links;

/* Returns 0 once the links are this process's to open, LINKS_ELSEWHERE or -errno. */
static int claim_links(void)
{
    unsigned tries = 0;
    shared_claim_inherited();
    int result = client_is_open() ? -EADDRINUSE : rendezvous_claim();
    while (result == -EADDRINUSE && (result = client_open()) != 0) {
        if (result != -ECONNREFUSED || ++tries > CLAIM_TIMEOUT / CLAIM_RETRY)
            return log_error(result,
                             "cannot reach the process of this 'sheaf exec' that has the "
                             "links: %s; look for a message of that process's",
                             strerror(-result));
        if ((result = rendezvous_claim()) == -EADDRINUSE)
            nanosleep(&(struct timespec){.tv_nsec = CLAIM_RETRY}, NULL);
    }
    if (result < 0)
        return log_error(result, "cannot open the links: %s; check the limits in 'ulimit -a'",
                         strerror(-result));
    return client_is_open() ? LINKS_ELSEWHERE : 0;
}

static int start_stat_server(size_t index)
{
    const int result = stat_server_new(links.loop, &links.stats[index]);
    if (result == 0)
        stat_server_add(links.stats[index], &links.stat_sources[index], links.stack);
    return result;
}

static void log_for_link(const char *what, const char *cause)
{
    log_error(0, "%s: %s", what, cause);
}

static int open_stack(void)
{
    const struct sheaf_stack_options options = {.size = sizeof options,
                                                .memory_limit = STACK_MEMORY};
    int result = sheaf_loop_new(&links.loop);
    if (result == 0 && link_environment_of(links.loop))
        link_environment_of(links.loop)->log = log_for_link;
    if (result == 0)
        result = sheaf_loop_new_stack(links.loop, &options, &links.stack);
    if (result == 0)
        result = start_stat_server(0);
    if (result == 0)
        result = rendezvous_serve(links.loop);
    if (result < 0)
        log_error(result, "cannot start the stack: %s; check the limits in 'ulimit -a'",
                  strerror(-result));
    return result;
}

/* TCP would wait for the ring by itself, but the first datagrams would be lost. */
static void wait_for_ring(const char *text, const struct sheaf_link *link)
{
    struct spec spec;
    struct sheaf_error error;
    if (spec_parse(text, &spec, &error) < 0 || spec.kind != SPEC_RING || spec.listen)
        return;
    const uint64_t deadline = sheaf_now() + RING_TIMEOUT;
    while (!sheaf_link_is_up(link) && !stack_link_status(link).is_refused &&
           sheaf_loop_run(links.loop, deadline) != 0 && sheaf_now() < deadline)
        continue;
}

uint64_t links_take_losses(void)
{
    const uint64_t before = links.reported_losses;
    links.reported_losses = stack_pool(links.stack)->runtime->counters.events[EVENT_TCP_BYTES_LOST];
    return links.reported_losses - before;
}

bool links_have_lost_peers(void)
{
    for (const struct sheaf_link *each = NULL; (each = stack_next_link(links.stack, each));) {
        const struct link_status link = stack_link_status(each);
        if (!link.is_loopback && (link.up || link.has_peer))
            return false;
    }
    return links.had_peer;
}

static void on_link_change(struct sheaf_link *link, const char *down_reason, void *unused)
{
    (void)unused;
    if (!down_reason) {
        links.had_peer = true;
        /* A program that goes on to its next peer, as a server does, has not failed. */
        links_take_losses();
        return;
    }
    const struct link_status status = stack_link_status(link);
    links.had_peer |= status.is_refused;
    if (status.is_refused || linger_client_lost_server(stack_link(link)))
        log_error(0, "link %s is down: %s", status.name, down_reason);
    sockets_wake_senders();
}

static int open_link(const char *spec, struct sheaf_link **link)
{
    struct sheaf_error error;
    const int result = sheaf_link_open(links.stack, spec, link, &error);
    if (result < 0)
        return log_error(result, "%s", error.text);
    links.had_peer |= sheaf_link_is_up(*link) && !stack_link_status(*link).is_loopback;
    sheaf_link_watch(*link, on_link_change, NULL);
    stack_link_watch_ports(*link);
    wait_for_ring(spec, *link);
    return 0;
}

/* Servers know to try again after these. */
static int error_for_program(int error)
{
    return error == -EMFILE || error == -ENFILE ? error : -ENETDOWN;
}

int links_open(void)
{
    if (process_stack)
        return 0;
    const struct settings *settings = settings_get();
    int result = claim_links();
    if (result)
        return result < 0 ? error_for_program(result) : result;
    links = (struct links){0};
    result = open_stack();
    for (size_t i = 0; result == 0 && i < settings->spec_count; i++)
        result = open_link(settings->specs[i], &links.each[i]);
    if (result == 0 && (result = background_start()) < 0)
        log_error(result, "cannot start a thread: %s; check 'ulimit -u'", strerror(-result));
    if (result < 0) {
        links_close();
        return error_for_program(result);
    }
    process_loop = links.loop;
    process_stack = links.stack;
    heap_trim_with(links.stack);
    /* The first process of a PID namespace is not ended by other signals. */
    signals_catch_fatal(getpid() == 1 ? CATCH_CRASHES : CATCH_ALL);
    return 0;
}

/* Opening fails if the specs name a loopback link, which then serves. */
void links_open_loopback(void)
{
    struct sheaf_link *link = NULL;
    if (!links.tried_loopback)
        sheaf_link_open(links.stack, "loop", &link, NULL);
    links.tried_loopback = true;
}

struct sheaf_link *links_at(size_t index)
{
    return links.each[index];
}

void links_take_over(void)
{
    start_stat_server(1);
}

void links_retire(void)
{
    stat_server_free(links.stats[0]);
    links.stats[0] = NULL;
    for (size_t i = 0; i < settings_get()->spec_count; i++)
        sheaf_link_watch(links.each[i], NULL, NULL);
    int claim = rendezvous_detach();
    descriptor_close(&claim);
}

void links_close(void)
{
    const int claim = rendezvous_detach();
    stat_server_free(links.stats[0]);
    stat_server_free(links.stats[1]);
    sheaf_loop_free(links.loop);
    if (claim >= 0)
        close(claim);
    process_loop = NULL;
    process_stack = NULL;
}

void links_forget(void)
{
    process_loop = NULL;
    process_stack = NULL;
    rendezvous_forget();
    holders_forget();
    shared_ranges_unmap();
}
