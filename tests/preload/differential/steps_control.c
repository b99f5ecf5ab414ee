/* Steps that set and read options, and that ask what is ready. */
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/select.h>

#include "sequence.h"

#define OPTION(level, name, least, span) \
    {                                    \
#name, level, name, least, span  \
    }

/* Values keep clear of what would bring a timer or a full buffer into the sequence. */
static const struct option {
    const char *text;
    int level;
    int name;
    int least;
    unsigned span; /* 0 if it is only read */
} options[] = {
    OPTION(SOL_SOCKET, SO_KEEPALIVE, 0, 3),
    OPTION(SOL_SOCKET, SO_BROADCAST, 0, 2),
    OPTION(SOL_SOCKET, SO_TYPE, 0, 1),
    OPTION(SOL_SOCKET, SO_DOMAIN, 0, 0),
    OPTION(SOL_SOCKET, SO_PROTOCOL, 0, 0),
    OPTION(SOL_SOCKET, SO_ACCEPTCONN, 0, 0),
    OPTION(SOL_SOCKET, SO_REUSEADDR, 0, 0),
    OPTION(SOL_SOCKET, SO_LINGER, 0, 0),
    OPTION(SOL_SOCKET, SO_RCVTIMEO, 0, 1),
    OPTION(SOL_SOCKET, 9999, 0, 1),
    OPTION(IPPROTO_TCP, TCP_NODELAY, 1, 2),
    OPTION(IPPROTO_TCP, TCP_CORK, 0, 1),
    OPTION(IPPROTO_TCP, TCP_KEEPIDLE, 32760, 12),
    OPTION(IPPROTO_TCP, TCP_KEEPINTVL, -1, 5),
    OPTION(IPPROTO_TCP, TCP_KEEPCNT, 125, 5),
    OPTION(IPPROTO_TCP, TCP_USER_TIMEOUT, 600000, 9),
    OPTION(IPPROTO_IP, IP_PKTINFO, 0, 4),
    OPTION(IPPROTO_IP, IP_RECVTTL, 0, 4),
    OPTION(IPPROTO_IP, IP_RECVTOS, 0, 4),
    OPTION(IPPROTO_IPV6, IPV6_V6ONLY, 0, 0),
    OPTION(IPPROTO_IPV6, IPV6_RECVPKTINFO, 0, 4),
    OPTION(IPPROTO_IPV6, IPV6_RECVHOPLIMIT, 0, 4),
    OPTION(IPPROTO_IPV6, IPV6_RECVTCLASS, 0, 4),
};

static const struct option unusual_for_streams[] = {
    OPTION(SOL_SOCKET, SO_OOBINLINE, 0, 2),    OPTION(SOL_SOCKET, SO_RCVLOWAT, 0, 400),
    OPTION(SOL_SOCKET, SO_PRIORITY, 0, 7),     OPTION(IPPROTO_TCP, TCP_INQ, 0, 3),
    OPTION(IPPROTO_TCP, TCP_SYNCNT, 0, 9),     OPTION(IPPROTO_TCP, TCP_LINGER2, 30, 200),
    OPTION(IPPROTO_IP, IP_TOS, 0, 256),        OPTION(IPPROTO_IP, IP_MINTTL, -1, 60),
    OPTION(IPPROTO_IP, IP_MTU_DISCOVER, 0, 7), OPTION(SOL_SOCKET, SO_PEEK_OFF, -1, 9),
};

static const struct option unusual_for_datagrams[] = {
    OPTION(IPPROTO_IP, IP_RECVERR, 1, 1),
    OPTION(IPPROTO_IPV6, IPV6_RECVERR, 1, 1),
    OPTION(IPPROTO_IP, IP_RECVORIGDSTADDR, 0, 2),
    OPTION(IPPROTO_IPV6, IPV6_RECVORIGDSTADDR, 0, 2),
    OPTION(IPPROTO_IP, IP_TTL, -1, 258),
    OPTION(IPPROTO_IPV6, IPV6_UNICAST_HOPS, 1, 257),
    OPTION(IPPROTO_IP, IP_TOS, 0, 256),
    OPTION(IPPROTO_IPV6, IPV6_TCLASS, -2, 259),
    OPTION(SOL_SOCKET, SO_TIMESTAMP, 0, 2),
    OPTION(SOL_SOCKET, SO_TIMESTAMPNS, 0, 2),
    OPTION(SOL_SOCKET, SO_SELECT_ERR_QUEUE, 0, 2),
};

/* Those of IP mean something only to datagrams. */
static const struct option *choose_option(const struct slot *slot)
{
    const struct option *option = NULL;
    if (sequence.is_unusual && random_below(2))
        option = slot->is_stream
                     ? &unusual_for_streams[random_below(ARRAY_LENGTH(unusual_for_streams))]
                     : &unusual_for_datagrams[random_below(ARRAY_LENGTH(unusual_for_datagrams))];
    else
        do
            option = &options[random_below(ARRAY_LENGTH(options))];
        while (slot->is_stream ? option->span == 4 : option->span != 4 && random_below(4));
    log_text(" %s", option->text);
    return option;
}

void step_set_option(struct slot *slot)
{
    for (int i = 0; i < 3; i++) {
        const struct option *option = choose_option(slot);
        const int value = option->least + (int)random_below(MAX(option->span, 1));
        if (option->span)
            log_result("set", setsockopt(slot->fd, option->level, option->name, &value,
                                         random_below(10) ? sizeof value : 2));
    }
}

void step_get_option(struct slot *slot)
{
    for (int i = 0; i < 6; i++) {
        const struct option *option = choose_option(slot);
        int value[4] = {0};
        socklen_t length = (socklen_t)ONE_OF(sizeof *value, sizeof value);
        if (!log_result("get", getsockopt(slot->fd, option->level, option->name, value, &length)))
            log_text(" %u bytes %d %d", length, value[0], value[1]);
    }
}

void step_take_error(struct slot *slot)
{
    int error = 0;
    socklen_t length = sizeof error;
    log_result("SO_ERROR", getsockopt(slot->fd, SOL_SOCKET, SO_ERROR, &error, &length));
    log_text(" %d", error);
}

void step_set_blocking(struct slot *slot)
{
    int nonblocking = (int)random_below(2);
    log_text(" %d", nonblocking);
    if (random_below(2))
        log_result("FIONBIO", ioctl(slot->fd, FIONBIO, &nonblocking));
    else
        log_result("F_SETFL", fcntl(slot->fd, F_SETFL, nonblocking ? O_NONBLOCK : 0));
}

void step_select(struct slot *slot)
{
    fd_set sets[3];
    for (size_t i = 0; i < 3; i++) {
        FD_ZERO(&sets[i]);
        for (slot = sequence.slots; slot < sequence.slots + SLOTS; slot++) {
            if (slot->fd >= 0 && random_below(2))
                FD_SET(slot->fd, &sets[i]);
        }
    }
    log_result("select", select(FD_SETSIZE, &sets[0], &sets[1], &sets[2], &(struct timeval){0}));
    for (size_t i = 0; i < 3; i++) {
        log_text(" ");
        for (slot = sequence.slots; slot < sequence.slots + SLOTS; slot++)
            log_text("%d", slot->fd >= 0 && FD_ISSET(slot->fd, &sets[i]));
    }
}

void step_watch(struct slot *slot)
{
    const int operation = ONE_OF(EPOLL_CTL_ADD, EPOLL_CTL_ADD, EPOLL_CTL_ADD, EPOLL_CTL_MOD,
                                 EPOLL_CTL_MOD, EPOLL_CTL_DEL);
    struct epoll_event event = {.data.u32 = (uint32_t)(slot - sequence.slots)};
    event.events =
        (uint32_t)ONE_OF(EPOLLIN, EPOLLOUT, EPOLLIN | EPOLLOUT | EPOLLRDHUP, EPOLLRDHUP | EPOLLPRI);
    /* A socket that becomes Sheaf's enters its set afresh, which only these two could show. */
    if (slot->is_adopted)
        event.events |= (uint32_t)ONE_OF(0, (int)EPOLLET, (int)EPOLLET, EPOLLONESHOT);
    /* Linux makes an edge of every datagram that leaves. */
    if (!slot->is_stream && event.events & EPOLLET)
        event.events &= ~(uint32_t)EPOLLOUT;
    if (!slot->is_adopted && slot->was_copied)
        return;
    slot->was_watched = true;
    sequence.has_edges = sequence.has_edges || event.events & EPOLLET;
    log_text(" operation %d events %x", operation, event.events);
    log_result("epoll_ctl", epoll_ctl(sequence.epoll, operation, slot->fd, &event));
}

/* In the order of the slots, since epoll's own is not defined. */
void step_wait(struct slot *slot)
{
    struct epoll_event events[8 * SLOTS];
    uint32_t seen[SLOTS] = {0};
    const ssize_t count =
        log_result("epoll_wait", epoll_wait(sequence.epoll, events, ARRAY_LENGTH(events), 0));
    for (ssize_t i = 0; i < count; i++)
        seen[events[i].data.u32] |= events[i].events;
    for (slot = sequence.slots; slot < sequence.slots + SLOTS; slot++)
        log_text(" %x", seen[slot - sequence.slots]);
}
