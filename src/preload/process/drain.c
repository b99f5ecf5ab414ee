#include "preload/process/drain.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/links.h"
#include "api/stack.h"
#include "base/util.h"
#include "preload/aio/request.h"
#include "preload/fd/log.h"
#include "preload/launch/settings.h"
#include "preload/memory/heap.h"
#include "preload/thread/drive.h"

/* How long a busy stack runs between two scans of all its connections. */
#define RUN_TIME MILLISECOND
#define RUN_TIME_PER_CONNECTION (2 * MICROSECOND)
#define QUIET_TIME (50 * MICROSECOND)

struct backlog {
    uint64_t bytes;      /* not yet acknowledged */
    size_t unacked_fins; /* connections whose FIN is not acknowledged */
};

static bool is_abandoned;

void drain_abandon_program(void)
{
    is_abandoned = true;
    heap_avoid_libc();
    requests_abandon();
    sockets_abandon();
}

/*
 * A peer that is stuck in a write of its own would never read, so its data is discarded. Once it
 * has everything, its data is answered with a reset, as on Linux.
 */
static void end_connection(struct sheaf_socket *socket, struct backlog *backlog)
{
    struct sheaf_tcp_info info = {.size = sizeof info};
    sheaf_shutdown(socket);
    sheaf_tcp_info(socket, &info);
    const size_t unread = stack_status(socket).readable;
    if (strcmp(info.state, "FIN-WAIT-2") == 0) {
        if (unread && is_abandoned)
            sheaf_close(socket);
        return;
    }
    backlog->bytes += info.bytes_queued;
    backlog->unacked_fins += strncmp(info.state, "SYN-", strlen("SYN-")) != 0;
    if (unread)
        sheaf_consume(socket, unread);
}

/* Ends every connection, in order or by a reset, and returns what is left to deliver. */
static struct backlog end_connections(bool resets)
{
    struct backlog backlog = {0};
    uint32_t cursor = 0;
    /* Sending could free a connection that is on the list. */
    stack_hold_output(process_stack);
    do {
        const struct sheaf_socket *sockets[256];
        const size_t count =
            stack_list_connections(process_stack, &cursor, sockets, ARRAY_LENGTH(sockets));
        for (size_t i = 0; i < count; i++) {
            if (resets)
                sheaf_abort((struct sheaf_socket *)sockets[i]);
            else
                end_connection((struct sheaf_socket *)sockets[i], &backlog);
        }
    } while (cursor);
    stack_release_output(process_stack);
    return backlog;
}

static bool any_link_is_up(void)
{
    for (const struct sheaf_link *link = NULL; (link = stack_next_link(process_stack, link));) {
        if (sheaf_link_is_up(link))
            return true;
    }
    return false;
}

/* A connection outlives its link only if the peer may come back. Datagrams need a working link. */
bool drain_is_pending(uint64_t *bytes)
{
    const struct backlog backlog = end_connections(false);
    *bytes = backlog.bytes;
    return backlog.bytes || backlog.unacked_fins ||
           (sheaf_stack_lingering(process_stack) && any_link_is_up());
}

void drain_run(uint64_t deadline)
{
    if (sheaf_loop_run(process_loop, deadline) <= 0)
        return;
    const uint64_t extra = stack_connection_count(process_stack) * RUN_TIME_PER_CONNECTION;
    const uint64_t end = sheaf_now() + RUN_TIME + extra;
    while (sheaf_now() < end &&
           sheaf_loop_run(process_loop, MIN(end, sheaf_now() + QUIET_TIME + extra)) > 0)
        continue;
}

void drain_give_up(void)
{
    end_connections(true);
}

/* ---- The file of `sheaf exec --stats` ---- */

struct text {
    size_t length;
    char bytes[32 * KIB];
};

static struct stat as_written;

__attribute__((format(printf, 2, 3))) static void append(struct text *text, const char *format, ...)
{
    const size_t room = sizeof text->bytes - text->length;
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(text->bytes + text->length, room, format, arguments);
    va_end(arguments);
    text->length += MIN((size_t)length, room);
}

/* It makes one write, so that a reader never finds part of an update. */
static bool print_to(int fd)
{
    static struct text text;
    struct sheaf_stats stats = {.size = sizeof stats};
    sheaf_stack_stats(process_stack, &stats);
    text.length = 0;
    append(&text,
           "{\"bytes_sent\": %" PRIu64 ", \"bytes_received\": %" PRIu64
           ", \"bytes_copied\": %" PRIu64 ", \"bytes_placed\": %" PRIu64 ",\n \"counters\": {",
           stats.bytes_sent, stats.bytes_received, stats.bytes_copied, stats.bytes_placed);
    uint64_t value = 0;
    const char *name = NULL;
    for (size_t i = 0; (name = sheaf_stack_counter(process_stack, i, &value)); i++)
        append(&text, "%s\n  \"%s\": %" PRIu64, i ? "," : "", name, value);
    append(&text, "}}\n");
    /* Pad over the old text, which can be longer: a count of bytes falls when a send fails. */
    while (text.length < MIN((size_t)as_written.st_size, sizeof text.bytes - 1))
        append(&text, "\n");
    return write(fd, text.bytes, text.length) == (ssize_t)text.length;
}

void stats_file_write(void)
{
    const char *path = settings_get()->stats_path;
    if (!*path)
        return;
    as_written = (struct stat){0};
    const int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd < 0 || !print_to(fd) || fstat(fd, &as_written) < 0)
        log_error(0, "cannot write the --stats file %s; check its folder and the disk space", path);
    close(fd);
}

void stats_file_update(void)
{
    const int fd =
        S_ISREG(as_written.st_mode) ? open(settings_get()->stats_path, O_WRONLY | O_NONBLOCK) : -1;
    struct stat now;
    if (fd < 0)
        return;
    if (fstat(fd, &now) == 0 && now.st_dev == as_written.st_dev &&
        now.st_ino == as_written.st_ino && now.st_mtim.tv_sec == as_written.st_mtim.tv_sec &&
        now.st_mtim.tv_nsec == as_written.st_mtim.tv_nsec)
        print_to(fd);
    close(fd);
}
