/*
 * stderr is shared with the command, so it cannot be made non-blocking. Instead a line is written
 * only when poll() reports room, which is always enough for one line.
 */
#include "process/log_queue.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"

#define WAITING_MAX (256 * KIB)
#define LAST_LINE_SIZE 128 /* is kept free, to tell of lines that were dropped */
#define LAST_WAIT_MILLISECONDS 1000

/* A stderr that has failed swallows the lines. */
static void write_lines(struct notices *notices, int patience)
{
    struct pollfd stream = {.fd = STDERR_FILENO, .events = POLLOUT};
    size_t done = 0;
    while (done < notices->length && poll(&stream, 1, patience) > 0) {
        const char *line = notices->waiting + done;
        const char *end = memchr(line, '\n', notices->length - done);
        const ssize_t written = write(STDERR_FILENO, line, (size_t)(end + 1 - line));
        if (written < 0 && (errno == EAGAIN || errno == EINTR))
            break;
        done = written > 0 ? done + (size_t)written : notices->length;
    }
    notices->length -= done;
    memmove(notices->waiting, notices->waiting + done, notices->length);
    if (notices->length == 0) {
        sheaf_watch_free(notices->watch);
        notices->watch = NULL;
    }
}

static void has_room(int fd, unsigned events, void *context)
{
    (void)fd;
    (void)events;
    write_lines(context, 0);
}

void notices_add(struct notices *notices, struct sheaf_loop *loop, const char *line)
{
    if (!notices->waiting && !(notices->waiting = malloc(WAITING_MAX)))
        return;
    const size_t room = WAITING_MAX - notices->length;
    const size_t length =
        (size_t)snprintf(notices->waiting + notices->length, room, "sheaf: %s\n", line);
    if (length + LAST_LINE_SIZE < room)
        notices->length += length;
    else
        notices->dropped++;
    write_lines(notices, 0);
    /* Without a watch, the next line or the end tries again. */
    if (notices->length && !notices->watch)
        sheaf_watch_new(loop, STDERR_FILENO, SHEAF_WRITABLE, has_room, notices, &notices->watch);
}

/* Lines in a pipe outlive us. A page may hold only half of what fits in it. */
static void enlarge_pipe(size_t length)
{
    const int size = fcntl(STDERR_FILENO, F_GETPIPE_SZ);
    if (size > 0 && size < INT_MAX / 2)
        fcntl(STDERR_FILENO, F_SETPIPE_SZ, size + 2 * (int)length);
}

void notices_close(struct notices *notices)
{
    if (notices->dropped)
        notices->length += (size_t)snprintf(
            notices->waiting + notices->length, LAST_LINE_SIZE,
            "sheaf: %zu lines were dropped, as stderr took nothing\n", notices->dropped);
    if (notices->length)
        write_lines(notices, 0);
    if (notices->length) {
        enlarge_pipe(notices->length);
        write_lines(notices, LAST_WAIT_MILLISECONDS);
    }
    sheaf_watch_free(notices->watch);
    free(notices->waiting);
    *notices = (struct notices){0};
}
