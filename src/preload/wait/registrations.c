#include "preload/wait/registrations.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "preload/fd/table.h"
#include "preload/libc.h"

/* How many sets beyond their first all movable descriptors together may be in. */
#define EARLIER_MAX 4096

struct record {
    int set_fd_plus_one;
    uint32_t events;
    epoll_data_t data;
};

/* Every descriptor has its latest record. A movable one also keeps the earlier ones, in order. */
static struct record latest[DESCRIPTORS_MAX];
static struct earlier {
    int fd;
    struct record record;
} earlier[EARLIER_MAX];
static size_t earlier_count;

void registrations_clear(int fd)
{
    if ((unsigned)fd < DESCRIPTORS_MAX && latest[fd].set_fd_plus_one)
        latest[fd].set_fd_plus_one = 0;
}

/* Keeps the latest record of `fd` from being overwritten by one for another set. */
static int make_room(int fd, int set_fd)
{
    size_t kept = 0;
    for (size_t i = 0; i < earlier_count; i++) {
        const struct earlier *each = &earlier[i];
        if (latest[each->fd].set_fd_plus_one && descriptor_movability(each->fd) != IMMOVABLE &&
            (each->fd != fd || each->record.set_fd_plus_one != set_fd + 1))
            earlier[kept++] = *each;
    }
    earlier_count = kept;
    if (!latest[fd].set_fd_plus_one || latest[fd].set_fd_plus_one == set_fd + 1)
        return 0;
    if (earlier_count == EARLIER_MAX)
        return -ENOSPC;
    earlier[earlier_count++] = (struct earlier){fd, latest[fd]};
    return 0;
}

int registrations_control(int set_fd, int operation, int fd, struct epoll_event *event)
{
    if (REAL(epoll_ctl)(set_fd, operation, fd, event) < 0)
        return -errno;
    if (operation == EPOLL_CTL_DEL || (unsigned)fd >= DESCRIPTORS_MAX)
        return 0;
    const int error = descriptor_movability(fd) == IMMOVABLE ? 0 : make_room(fd, set_fd);
    if (error)
        REAL(epoll_ctl)(set_fd, EPOLL_CTL_DEL, fd, NULL);
    else
        latest[fd] = (struct record){set_fd + 1, event->events, event->data};
    return error;
}

/* Returns the events in a line "tfd: FD events: HEX ..." of an fdinfo file for `fd`, or -1. */
static long events_in_line(const char *line, int fd)
{
    char *rest = NULL;
    if (strncmp(line, "tfd:", strlen("tfd:")) != 0 ||
        strtol(line + strlen("tfd:"), &rest, 10) != fd || !(rest = strchr(rest, ':')))
        return -1;
    return strtol(rest + 1, NULL, 16);
}

/* Only /proc shows that a one-shot has fired: it then lacks even EPOLLERR. */
static bool has_fired(int set_fd, int fd)
{
    char text[1024];
    snprintf(text, sizeof text, "/proc/self/fdinfo/%d", set_fd);
    const int info = open(text, O_RDONLY | O_CLOEXEC);
    if (info < 0)
        return false;
    long events = -1;
    size_t kept = 0;
    for (ssize_t got;
         events < 0 && (got = REAL(read)(info, text + kept, sizeof text - kept)) > 0;) {
        const char *const end = text + kept + got;
        char *line = text;
        for (char *stop; events < 0 && (stop = memchr(line, '\n', (size_t)(end - line)));
             line = stop + 1) {
            *stop = '\0';
            events = events_in_line(line, fd);
        }
        kept = (size_t)(end - line);
        memmove(text, line, kept);
    }
    REAL(close)(info);
    return events >= 0 && !(events & EPOLLERR);
}

static bool has_events(int set_fd)
{
    return REAL(poll)(&(struct pollfd){set_fd, POLLIN, 0}, 1, 0) != 0;
}

/* If the set has other events too, an edge counts as not reported: a lost one would be worse. */
static int withdraw(int set_fd, int fd, const struct record *record,
                    void (*take)(int fd, const struct registration *))
{
    const struct registration registration = {
        .set_fd = set_fd,
        .event = {record->events, record->data},
        .is_reported = (record->events & EPOLLET) && !has_events(set_fd),
        .has_fired = (record->events & EPOLLONESHOT) && has_fired(set_fd, fd),
    };
    if (REAL(epoll_ctl)(set_fd, EPOLL_CTL_DEL, fd, NULL) < 0)
        return -errno;
    take(fd, &registration);
    return 0;
}

/* Takes the newest record of `fd` out, and returns false if there is none. */
static bool pop_earlier(int fd, struct record *record)
{
    for (size_t i = earlier_count; i--;) {
        if (earlier[i].fd == fd) {
            *record = earlier[i].record;
            memmove(&earlier[i], &earlier[i + 1], (--earlier_count - i) * sizeof *earlier);
            return true;
        }
    }
    return false;
}

void registrations_withdraw(int fd, void (*take)(int fd, const struct registration *))
{
    struct record record = latest[fd];
    struct record orphan = {0};
    if (!record.set_fd_plus_one)
        return;
    latest[fd].set_fd_plus_one = 0;
    do {
        const int error = withdraw(record.set_fd_plus_one - 1, fd, &record, take);
        if (error && error != -ENOENT && !orphan.set_fd_plus_one)
            orphan = record;
    } while (pop_earlier(fd, &record));
    /* The descriptor by which it was added is closed, but the set may live on in a copy. */
    for (int other = 0; orphan.set_fd_plus_one && other < descriptors_end(); other++) {
        if ((descriptor_movability(other) == MOVABLE_SET ||
             descriptor_kind(other) == DESCRIPTOR_EPOLL) &&
            withdraw(other, fd, &orphan, take) == 0)
            break;
    }
}

static struct registration withdrawn[EARLIER_MAX + 1];
static size_t withdrawn_count;

static void keep(int fd, const struct registration *registration)
{
    (void)fd;
    withdrawn[withdrawn_count++] = *registration;
}

int epoll_replace_descriptor(int fd, int with)
{
    withdrawn_count = 0;
    registrations_withdraw(fd, keep);
    const int result = descriptor_replace(fd, with);
    for (size_t i = 0; i < withdrawn_count; i++) {
        if (withdrawn[i].has_fired)
            withdrawn[i].event.events = EPOLLONESHOT;
        registrations_control(withdrawn[i].set_fd, EPOLL_CTL_ADD, fd, &withdrawn[i].event);
    }
    return result;
}
