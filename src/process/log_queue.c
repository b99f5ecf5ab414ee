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
#define LAST_LINE_SIZE 128 /* is kept free, to report lines that were dropped */
#define LAST_WAIT_MILLISECONDS 1000

/* If stderr has failed, the lines are discarded. `timeout` is in milliseconds. */
static void write_lines(struct log_queue *queue, int timeout)
{
    struct pollfd stream = {.fd = STDERR_FILENO, .events = POLLOUT};
    size_t done = 0;
    while (done < queue->length && poll(&stream, 1, timeout) > 0) {
        const char *line = queue->waiting + done;
        const char *end = memchr(line, '\n', queue->length - done);
        const ssize_t written = write(STDERR_FILENO, line, (size_t)(end + 1 - line));
        if (written < 0 && (errno == EAGAIN || errno == EINTR))
            break;
        done = written > 0 ? done + (size_t)written : queue->length;
    }
    queue->length -= done;
    memmove(queue->waiting, queue->waiting + done, queue->length);
    if (queue->length == 0) {
        sheaf_watch_free(queue->watch);
        queue->watch = NULL;
    }
}

static void has_room(int fd, unsigned events, void *context)
{
    (void)fd;
    (void)events;
    write_lines(context, 0);
}

void log_queue_add(struct log_queue *queue, struct sheaf_loop *loop, const char *line)
{
    if (!queue->waiting && !(queue->waiting = malloc(WAITING_MAX)))
        return;
    const size_t room = WAITING_MAX - queue->length;
    const size_t length =
        (size_t)snprintf(queue->waiting + queue->length, room, "sheaf: %s\n", line);
    if (length + LAST_LINE_SIZE < room)
        queue->length += length;
    else
        queue->dropped++;
    write_lines(queue, 0);
    /* Without a watch, the next line or the end tries again. */
    if (queue->length && !queue->watch)
        sheaf_watch_new(loop, STDERR_FILENO, SHEAF_WRITABLE, has_room, queue, &queue->watch);
}

/* Lines in a pipe can be read after our exit. Each of its pages may be only half used. */
static void enlarge_pipe(size_t length)
{
    const int size = fcntl(STDERR_FILENO, F_GETPIPE_SZ);
    if (size > 0 && size < INT_MAX / 2)
        fcntl(STDERR_FILENO, F_SETPIPE_SZ, size + 2 * (int)length);
}

void log_queue_close(struct log_queue *queue)
{
    if (queue->dropped)
        queue->length += (size_t)snprintf(
            queue->waiting + queue->length, LAST_LINE_SIZE,
            "sheaf: %zu lines were dropped, because stderr was not read\n", queue->dropped);
    if (queue->length)
        write_lines(queue, 0);
    if (queue->length) {
        enlarge_pipe(queue->length);
        write_lines(queue, LAST_WAIT_MILLISECONDS);
    }
    sheaf_watch_free(queue->watch);
    free(queue->waiting);
    *queue = (struct log_queue){0};
}
