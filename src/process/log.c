#include "process/log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"

#define LINE_SIZE (2 * sizeof(struct sheaf_error))

/* Enough for all the frontends of a switch to come and go. */
#define BURST_LINES 600
#define LINE_INTERVAL (10 * SECOND)

#define CAUSES_MAX 16
#define CAUSE_LIFETIME (60 * SECOND)

struct cause {
    char text[sizeof(struct sheaf_error)];
    uint64_t expires;
};

/*
 * ---- The queue ----
 *
 * stderr is shared with other processes, so it cannot be made non-blocking. Instead a line is
 * written only when poll() reports room, which is always enough for one line.
 */

#define WAITING_MAX (256 * KIB)
#define LAST_LINE_SIZE 128 /* is kept free, to report lines that were dropped */
#define LAST_WAIT_MILLISECONDS 1000

static struct log_queue {
    struct sheaf_loop *loop;
    struct sheaf_watch *watch; /* while lines wait */
    char *waiting;
    size_t length;
    size_t dropped; /* lines that found no room */
} queue;

void log_queue_start(struct sheaf_loop *loop)
{
    queue.loop = loop;
}

/* If stderr has failed, the lines are discarded. `timeout` is in milliseconds. */
static void write_lines(int timeout)
{
    struct pollfd stream = {.fd = STDERR_FILENO, .events = POLLOUT};
    size_t done = 0;
    while (done < queue.length && poll(&stream, 1, timeout) > 0) {
        const char *line = queue.waiting + done;
        const char *end = memchr(line, '\n', queue.length - done);
        const ssize_t written = write(STDERR_FILENO, line, (size_t)(end + 1 - line));
        if (written < 0 && (errno == EAGAIN || errno == EINTR))
            break;
        done = written > 0 ? done + (size_t)written : queue.length;
    }
    queue.length -= done;
    memmove(queue.waiting, queue.waiting + done, queue.length);
    if (queue.length == 0) {
        sheaf_watch_free(queue.watch);
        queue.watch = NULL;
    }
}

static void has_room(int fd, unsigned events, void *context)
{
    (void)fd;
    (void)events;
    (void)context;
    write_lines(0);
}

static void enqueue(const char *line)
{
    if (!queue.waiting && !(queue.waiting = malloc(WAITING_MAX)))
        return;
    const size_t room = WAITING_MAX - queue.length;
    const size_t length = (size_t)snprintf(queue.waiting + queue.length, room, "sheaf: %s\n", line);
    if (length + LAST_LINE_SIZE < room)
        queue.length += length;
    else
        queue.dropped++;
    write_lines(0);
    /* Without a watch, the next line or the end tries again. */
    if (queue.length && !queue.watch)
        sheaf_watch_new(queue.loop, STDERR_FILENO, SHEAF_WRITABLE, has_room, NULL, &queue.watch);
}

/* Lines in a pipe can be read after our exit. Each of its pages may be only half used. */
static void enlarge_pipe(size_t length)
{
    const int size = fcntl(STDERR_FILENO, F_GETPIPE_SZ);
    if (size > 0 && size < INT_MAX / 2)
        fcntl(STDERR_FILENO, F_SETPIPE_SZ, size + 2 * (int)length);
}

void log_queue_finish(void)
{
    if (queue.dropped)
        queue.length += (size_t)snprintf(
            queue.waiting + queue.length, LAST_LINE_SIZE,
            "sheaf: %zu lines were dropped, because stderr was not read\n", queue.dropped);
    if (queue.length)
        write_lines(0);
    if (queue.length) {
        enlarge_pipe(queue.length);
        write_lines(LAST_WAIT_MILLISECONDS);
    }
    sheaf_watch_free(queue.watch);
    free(queue.waiting);
    queue = (struct log_queue){0};
}

/* ---- Messages ---- */

void log_message(const char *format, ...)
{
    char line[LINE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    make_printable(line);
    if (queue.loop)
        enqueue(line);
    else
        fprintf(stderr, "sheaf: %s\n", line);
}

void log_rate_limited(const char *format, ...)
{
    static uint64_t budget_used_until;
    static size_t suppressed;
    const uint64_t now = sheaf_now();
    if (budget_used_until > now + BURST_LINES * LINE_INTERVAL) {
        suppressed++;
        return;
    }
    budget_used_until = MAX(budget_used_until, now) + LINE_INTERVAL;
    char line[LINE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (suppressed)
        log_message("%s (%zu such lines were left out)", line, suppressed);
    else
        log_message("%s", line);
    suppressed = 0;
}

/* A new cause replaces the one that was seen longest ago. */
static bool is_new_cause(const char *text)
{
    static struct cause causes[CAUSES_MAX];
    const uint64_t now = sheaf_now();
    struct cause *oldest = causes;
    for (struct cause *cause = causes; cause < causes + CAUSES_MAX; cause++) {
        if (now < cause->expires && strncmp(cause->text, text, sizeof cause->text - 1) == 0) {
            cause->expires = now + CAUSE_LIFETIME;
            return false;
        }
        if (cause->expires < oldest->expires)
            oldest = cause;
    }
    snprintf(oldest->text, sizeof oldest->text, "%s", text);
    oldest->expires = now + CAUSE_LIFETIME;
    return true;
}

void log_once(const char *what, const char *cause)
{
    const bool lacks_descriptors = strstr(cause, strerror(EMFILE)) != NULL;
    if (is_new_cause(lacks_descriptors ? strerror(EMFILE) : cause))
        log_rate_limited("%s: %s%s", what, cause,
                         lacks_descriptors && !strstr(cause, "ulimit") ? "; raise 'ulimit -n'"
                                                                       : "");
}
