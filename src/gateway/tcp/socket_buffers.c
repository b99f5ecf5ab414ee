/* Sets the buffer sizes of a host socket, where the kernel's autotuning does not suit a relay. */
#include <limits.h>
#include <linux/tcp.h>
#include <unistd.h>

#include "gateway/tcp/relay.h"

#ifndef SO_BUF_LOCK
#define SO_BUF_LOCK 72 /* Linux 5.15 */
#endif

#define NEAR_RTT_MICROSECONDS 1000
#define BYTES_PER_MICROSECOND 5000 /* 20 Gb/s, and as much for the kernel's overhead */

/* The kernel doubles what it is given, and no longer tunes the size. */
static void set_size(int fd, int option, int size)
{
    host_socket_set(fd, SOL_SOCKET, option, size / 2);
}

static bool resume_tuning(int fd)
{
    return host_socket_set(fd, SOL_SOCKET, SO_BUF_LOCK, 0);
}

/*
 * Autotuning can exceed what a program may set, so setting a larger size can give a smaller buffer.
 * On a kernel whose autotuning cannot be resumed, no size is ever set.
 */
static void learn_maxima(struct tcp_budget *budget)
{
    const int fd = budget->send_buffer_max ? -1 : socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    set_size(fd, SO_SNDBUF, INT_MAX / 2);
    set_size(fd, SO_RCVBUF, INT_MAX / 2);
    const bool may_ask = resume_tuning(fd);
    budget->send_buffer_max = may_ask ? host_socket_get(fd, SO_SNDBUF) : 1;
    budget->receive_buffer_max = may_ask ? host_socket_get(fd, SO_RCVBUF) : 1;
    close(fd);
}

bool relay_enlarge_send_buffer(const struct relay *relay, size_t length)
{
    struct tcp_budget *budget = &relay->relays->guest->shard->tcp_budget;
    learn_maxima(budget);
    const int size = host_socket_get(relay->fd, SO_SNDBUF);
    if (size >= budget->send_buffer_max)
        return false;
    const size_t room = (size_t)(budget->send_buffer_max - size);
    set_size(relay->fd, SO_SNDBUF, size + (int)MIN(2 * length, room));
    resume_tuning(relay->fd);
    if (relay->sets_receive_buffer)
        set_size(relay->fd, SO_RCVBUF, host_socket_get(relay->fd, SO_RCVBUF));
    return true;
}

/*
 * Autotuning takes a long read as a sign of a long path, and so gives a nearby server many
 * megabytes. A few hundred stalled downloads would then exhaust the host's TCP memory. Such a
 * buffer is instead set to what the connection has carried, up to what the path can use.
 */
void relay_tune_receive_buffer(struct relay *relay)
{
    struct tcp_budget *budget = &relay->relays->guest->shard->tcp_budget;
    struct tcp_info info;
    learn_maxima(budget);
    host_socket_tcp_info(relay->fd, &info);
    const uint64_t most =
        tcp_budget_near_window(budget) + (uint64_t)info.tcpi_min_rtt * BYTES_PER_MICROSECOND;
    const uint64_t size =
        MAX(MIN(relay->flow.bytes_in, most), (uint64_t)host_socket_get(relay->fd, SO_RCVBUF));
    const bool sets =
        info.tcpi_min_rtt < NEAR_RTT_MICROSECONDS && size <= (uint64_t)budget->receive_buffer_max;
    if (sets) {
        set_size(relay->fd, SO_RCVBUF, (int)size);
        /* On an open connection, the window clamp would otherwise keep its old value. */
        host_socket_set(relay->fd, IPPROTO_TCP, TCP_WINDOW_CLAMP, (int)size);
    } else if (relay->sets_receive_buffer) {
        resume_tuning(relay->fd);
    }
    relay->sets_receive_buffer = sets;
    relay->tuned_until = sets && size < most ? size + size / 2 : UINT64_MAX;
}
