/* The steps of calls.c on Linux. Plain transfers stand for Sheaf's peeks and posted requests. */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "calls.h"

static int listener, client, server, datagrams, epoll_fd, event_fd, wakeup_fd;
static struct sockaddr_in tcp_port, udp_port;
static uint8_t received[CALL_DATA_MAX];

static int bound(int type, struct sockaddr_in *name)
{
    const int fd = (int)must_system(socket(AF_INET, type, 0), "socket");
    *name = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    must_system(bind(fd, (struct sockaddr *)name, sizeof *name), "bind");
    must_system(getsockname(fd, (struct sockaddr *)name, &(socklen_t){sizeof *name}), "name");
    return fd;
}

static void connect_pair(int *one, int *other)
{
    *one = (int)must_system(socket(AF_INET, SOCK_STREAM, 0), "socket");
    must_system(connect(*one, (struct sockaddr *)&tcp_port, sizeof tcp_port), "connect");
    *other = (int)must_system(accept(listener, NULL, NULL), "accept");
}

static void bind_udp(size_t size)
{
    (void)size;
    close(bound(SOCK_DGRAM, &(struct sockaddr_in){0}));
}

static void listen_once(size_t backlog)
{
    const int fd = bound(SOCK_STREAM, &(struct sockaddr_in){0});
    must_system(listen(fd, (int)backlog), "listen");
    close(fd);
}

static void connect_once(size_t size)
{
    (void)size;
    int one = -1;
    int other = -1;
    connect_pair(&one, &other);
    setsockopt(one, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(one);
    close(other);
}

static size_t moved(ssize_t result)
{
    return result < 0 && errno == EAGAIN ? 0 : (size_t)must_system(result, "a transfer");
}

static void copy(size_t size)
{
    for (size_t sent = 0, got = 0; got < size;) {
        sent += sent < size ? moved(send(client, call_data + sent, size - sent, MSG_DONTWAIT)) : 0;
        got += moved(recv(server, received + got, size - got, MSG_DONTWAIT));
    }
}

static void move_datagrams(size_t size, size_t count)
{
    struct iovec piece = {call_data, size};
    struct mmsghdr batch[CALL_BATCH];
    for (size_t i = 0; i < count; i++)
        batch[i].msg_hdr = (struct msghdr){.msg_name = &udp_port,
                                           .msg_namelen = sizeof udp_port,
                                           .msg_iov = &piece,
                                           .msg_iovlen = 1};
    count = moved(sendmmsg(datagrams, batch, (unsigned)count, 0));
    must_system(recvmmsg(datagrams, batch, (unsigned)count, 0, NULL), "recvmmsg");
}

static void datagram(size_t size)
{
    move_datagrams(size, 1);
}

static void datagram_batch(size_t size)
{
    move_datagrams(size, CALL_BATCH);
}

static void option(size_t value)
{
    int number = (int)value;
    socklen_t size = sizeof number;
    must_system(setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &number, size), "set");
    must_system(getsockopt(client, IPPROTO_TCP, TCP_NODELAY, &number, &size), "get");
}

static void info(size_t size)
{
    must_system(getsockopt(client, IPPROTO_TCP, TCP_INFO, received, &(socklen_t){(socklen_t)size}),
                "info");
}

static int timer_in(size_t seconds)
{
    const int fd = (int)must_system(timerfd_create(CLOCK_MONOTONIC, 0), "timer");
    const struct itimerspec time = {.it_value.tv_sec = (time_t)seconds};
    must_system(timerfd_settime(fd, 0, &time, NULL), "timer");
    return fd;
}

static void timer_once(size_t seconds)
{
    close(timer_in(seconds));
}

static void watch(int fd, uint32_t events)
{
    must_system(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = events}),
                "watch");
}

static void watch_once(size_t events)
{
    watch(event_fd, (uint32_t)events);
    must_system(epoll_ctl(epoll_fd, EPOLL_CTL_DEL, event_fd, NULL), "watch");
}

static void run_once(size_t wakes)
{
    if (wakes)
        eventfd_write(wakeup_fd, 1);
    must_system(epoll_wait(epoll_fd, &(struct epoll_event){0}, 1, 0), "wait");
}

static void buffer(size_t size)
{
    munmap(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size);
}

static void address_text(size_t size)
{
    struct in6_addr address;
    must_system(inet_pton(AF_INET6, CALL_ADDRESS, &address) - 1, "parse");
    inet_ntop(AF_INET6, &address, (char *)received, (socklen_t)size);
}

static void prepare(size_t count)
{
    epoll_fd = (int)must_system(epoll_create1(0), "epoll");
    event_fd = (int)must_system(eventfd(0, 0), "eventfd");
    wakeup_fd = (int)must_system(eventfd(0, 0), "eventfd");
    watch(wakeup_fd, EPOLLIN | EPOLLET);
    datagrams = bound(SOCK_DGRAM, &udp_port);
    listener = bound(SOCK_STREAM, &tcp_port);
    must_system(listen(listener, 1), "listen");
    for (size_t i = 0; i < count; i++) {
        connect_pair(&client, &server);
        bound(SOCK_DGRAM, &(struct sockaddr_in){0});
        timer_in(1000 + i);
    }
    option(1);
}

static const struct call calls[] = {
    {"bind", bind_udp, 0},
    {"listen", listen_once, 128},
    {"connect", connect_once, 0},
    {"send_1", copy, 1},
    {"send_16k", copy, 16 * KIB},
    {"send_1m", copy, MIB},
    {"peek_1", copy, 1},
    {"post_1", copy, 1},
    {"post_16k", copy, 16 * KIB},
    {"post_1m", copy, MIB},
    {"datagram_64", datagram, 64},
    {"datagram_60k", datagram, 60 * KIB},
    {"datagrams_1200", datagram_batch, 1200},
    {"option", option, 1},
    {"tcp_info", info, sizeof(struct tcp_info)},
    {"timer", timer_once, 1},
    {"watch", watch_once, EPOLLIN},
    {"idle_run", run_once, 0},
    {"wakeup", run_once, 1},
    {"buffer_4k", buffer, 4 * KIB},
    {"buffer_64m", buffer, 64 * MIB},
    {"address_text", address_text, INET6_ADDRSTRLEN},
};

const struct call_set linux_calls = {prepare, calls, ARRAY_LENGTH(calls)};
