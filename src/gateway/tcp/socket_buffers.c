/* Sets the buffer sizes of a host socket, where the kernel's autotuning does not suit a relay. */
#include <limits.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <unistd.h>

#include "gateway/tcp/relay.h"

#ifndef SO_BUF_LOCK
#define SO_BUF_LOCK 72 /* Linux 5.15 */
#endif

#define NEAR_RTT_MICROSECONDS 1000
#define BYTES_PER_MICROSECOND 5000 /* 20 Gb/s, and as much for the kernel's overhead */

/* So many connections can exhaust the host's TCP memory, if they stall. */
#define CROWD 256
#define SENDER_TIMEOUT (150 * MILLISECOND) /* a little under Linux's least */
#define SENDER_TIMEOUT_MAX SECOND          /* a longer pause may hold keepalives */
#define PRESSURE_SEGMENTS 4                /* Linux's window while it is short of TCP memory */
#define SMALL_SIZE (32 * KIB)
#define SMALL_TIME (4 * SECOND)

/* The kernel doubles what it is given, and no longer tunes the size. */
static void set_size(int fd, int option, int size)
{
    host_socket_set(fd, SOL_SOCKET, option, size / 2);
}

/* On an open connection, the window clamp would otherwise keep its old value. */
static void set_receive_buffer(int fd, int size)
{
    set_size(fd, SO_RCVBUF, size);
    host_socket_set(fd, IPPROTO_TCP, TCP_WINDOW_CLAMP, size);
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
static void grow_receive_buffer(struct relay *relay)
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
    if (sets)
        set_receive_buffer(relay->fd, (int)size);
    else if (relay->sets_receive_buffer)
        resume_tuning(relay->fd);
    relay->sets_receive_buffer = sets;
    relay->tuned_until = sets && size < most ? size + size / 2 : UINT64_MAX;
}

static bool has_new_drops(struct relay *relay)
{
    uint32_t counts[SK_MEMINFO_VARS] = {0};
    const uint32_t before = relay->host_drops;
    (void)getsockopt(relay->fd, SOL_SOCKET, SO_MEMINFO, counts, &(socklen_t){sizeof counts});
    relay->host_drops = counts[SK_MEMINFO_DROPS];
    return relay->host_drops != before;
}

/*
 * Window probes, keepalives and duplicates count as drops too, so drops alone prove nothing. And a
 * sender whose segments do not fit in the small window, as on the loopback, would wait for a timer.
 */
static bool needs_small_window(struct relay *relay, uint64_t pause)
{
    struct tcp_info info;
    if (pause < SENDER_TIMEOUT || !relay->sets_receive_buffer ||
        relay->relays->guest->shard->tcp_budget.connections < CROWD || !has_new_drops(relay) ||
        !relay->host_was_emptied || pause >= SENDER_TIMEOUT_MAX ||
        !host_socket_tcp_info(relay->fd, &info))
        return false;
    const uint32_t under_pressure = PRESSURE_SEGMENTS * info.tcpi_advmss;
    return info.tcpi_rcv_ssthresh <= under_pressure && under_pressure <= SMALL_SIZE;
}

/*
 * Short of TCP memory, the kernel drops what a socket has offered a window for, unless that socket
 * holds little. Each drop costs a nearby sender a timeout, so a small window is far faster.
 */
void relay_tune_receive_buffer(struct relay *relay, bool is_long)
{
    const uint64_t now = loop_now(relay->relays->guest->loop);
    const uint64_t pause = now - MIN(relay->read_at, now);
    relay->read_at = now;
    if (needs_small_window(relay, pause)) {
        set_receive_buffer(relay->fd, (int)SMALL_SIZE);
        relay->small_until = now + SMALL_TIME;
        relay->tuned_until = 0;
    }
    if (is_long && relay->flow.bytes_in >= relay->tuned_until && now >= relay->small_until)
        grow_receive_buffer(relay);
}

/*
 * ---- Batching a long download ----
 *
 * A relay that keeps up with a fast sender would wake, and wake the guest's reader, for each frame.
 * So it waits for a batch. When one is late, the stream has ended or slowed down, and the relay
 * reads what comes until it has again carried so much that one such delay does not matter. Bytes
 * from the guest start that count again, so the end of a reply to a request is not delayed.
 */

#define BATCH_SIZE (1536 * KIB) /* the kernel lowers it to half of the buffer */
#define BATCH_TIMEOUT (1500 * MICROSECOND)
#define UNBATCHED_LENGTH (64 * MIB)

void relay_raise_low_water(struct relay *relay)
{
    if (!relay->has_low_water &&
        relay->flow.bytes_in - relay->low_water_reset_at >= UNBATCHED_LENGTH)
        relay->has_low_water = host_socket_set(relay->fd, SOL_SOCKET, SO_RCVLOWAT, (int)BATCH_SIZE);
    if (relay->has_low_water)
        guest_arm(relay->relays->guest, &relay->low_water_timer, BATCH_TIMEOUT);
}

/* The kernel then reports what is there already. */
void relay_reset_low_water(struct relay *relay)
{
    if (relay->has_low_water)
        host_socket_set(relay->fd, SOL_SOCKET, SO_RCVLOWAT, 1);
    relay->has_low_water = false;
    relay->low_water_reset_at = relay->flow.bytes_in;
}

void relay_low_water_timed_out(struct timer *timer)
{
    struct relay *relay = CONTAINER_OF(timer, struct relay, low_water_timer);
    if (!relay->host_readable)
        relay_reset_low_water(relay);
}
