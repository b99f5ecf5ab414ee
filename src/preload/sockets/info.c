/* Reports a socket's state in Linux's terms, for getsockopt() and ioctl(). */
#include <errno.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <string.h>
#include <sys/ioctl.h>

#include "preload/sockets/datagram.h"
#include "preload/thread/drive.h"

#define CONGESTION_NAME_SIZE 16
#define THRESHOLD_INFINITE INT32_MAX

_Static_assert(sizeof(struct tcp_info) <= ANSWER_SIZE_MAX, "an answer holds struct tcp_info");

static struct sheaf_tcp_info tcp_info_of(const struct socket *socket)
{
    struct sheaf_tcp_info info = {.size = sizeof info};
    sheaf_tcp_info(socket->handle, &info);
    return info;
}

/* Linux numbers the states from 1. It closes a socket that enters TIME-WAIT. */
static uint8_t state_number(const char *name)
{
    static const char *const names[] = {"ESTABLISHED", "SYN-SENT", "SYN-RECEIVED", "FIN-WAIT-1",
                                        "FIN-WAIT-2",  "",         "CLOSED",       "CLOSE-WAIT",
                                        "LAST-ACK",    "LISTEN",   "CLOSING"};
    uint8_t number = 0;
    name = strcmp(name, "TIME-WAIT") ? name : "CLOSED";
    while (number < ARRAY_LENGTH(names) - 1 && strcmp(names[number], name) != 0)
        number++;
    return number + 1;
}

static uint32_t microseconds(uint64_t nanoseconds)
{
    return (uint32_t)((nanoseconds + MICROSECOND - 1) / MICROSECOND);
}

static socklen_t fill_tcp_info(struct socket *socket, union answer *answer)
{
    drive_stack();
    const struct sheaf_tcp_info own = tcp_info_of(socket);
    const struct socket_status status = socket_status(socket);
    const uint64_t segment = MAX(own.segment_size, 1);
    const uint64_t waiting = status.stage == STAGE_LISTENING
                                 ? status.readable
                                 : (own.bytes_in_flight + segment - 1) / segment;
    const struct tcp_info info = {
        .tcpi_state = state_number(own.state),
        .tcpi_rto = microseconds(own.retransmit_timeout),
        .tcpi_snd_mss = (uint32_t)own.segment_size,
        .tcpi_rcv_mss = (uint32_t)own.segment_size,
        .tcpi_advmss = (uint32_t)own.segment_size,
        .tcpi_unacked = (uint32_t)waiting,
        .tcpi_pmtu = (uint32_t)own.path_mtu,
        .tcpi_rtt = microseconds(own.rtt),
        .tcpi_rttvar = microseconds(own.rtt_variance),
        .tcpi_min_rtt = microseconds(own.min_rtt),
        .tcpi_snd_ssthresh = (uint32_t)MIN(own.slow_start_threshold / segment, THRESHOLD_INFINITE),
        .tcpi_snd_cwnd = (uint32_t)(own.congestion_window / segment),
        .tcpi_rcv_space = (uint32_t)own.receive_window,
        .tcpi_total_retrans = (uint32_t)own.retransmits,
        .tcpi_pacing_rate = own.pacing_rate,
        .tcpi_max_pacing_rate = UINT64_MAX,
        .tcpi_bytes_acked = own.bytes_acked,
        .tcpi_bytes_received = own.bytes_received,
        .tcpi_notsent_bytes = (uint32_t)status.unsent,
        .tcpi_snd_wnd = (uint32_t)own.send_window,
    };
    memcpy(answer->bytes, &info, sizeof info);
    return sizeof info;
}

static socklen_t fill_number(union answer *answer, uint64_t number)
{
    answer->number = (int)MIN(number, INT32_MAX);
    return sizeof answer->number;
}

static socklen_t fill_congestion(const struct socket *socket, union answer *answer)
{
    uint64_t algorithm = SHEAF_CUBIC;
    sheaf_get_option(socket->handle, SHEAF_CONGESTION, &algorithm);
    strncpy(answer->bytes, algorithm == SHEAF_BBR ? "bbr" : "cubic", CONGESTION_NAME_SIZE);
    return CONGESTION_NAME_SIZE;
}

/* With no error of ours, the placeholder may have one. */
static socklen_t fill_error(struct socket *socket, union answer *answer)
{
    drive_stack();
    const int error = socket_take_error(socket);
    return error || socket->file.kernel_fd < 0 ? fill_number(answer, (unsigned)-error) : 0;
}

socklen_t info_get_option(struct socket *socket, int level, int name, union answer *answer)
{
    const bool asks_mtu = (level == IPPROTO_IP && name == IP_MTU) ||
                          (level == IPPROTO_IPV6 && name == IPV6_MTU && socket->family == AF_INET6);
    const struct socket_status status = socket_status(socket);
    if (level == SOL_SOCKET && name == SO_ERROR)
        return fill_error(socket, answer);
    if (level == SOL_SOCKET && name == SO_ACCEPTCONN)
        return fill_number(answer, status.stage == STAGE_LISTENING);
    if (asks_mtu && stack_path_mtu(socket->handle))
        return fill_number(answer, stack_path_mtu(socket->handle));
    if (level != IPPROTO_TCP || !socket->is_stream)
        return 0;
    if (name == TCP_MAXSEG && status.was_connected)
        return fill_number(answer, tcp_info_of(socket).segment_size);
    if (name == TCP_CONGESTION)
        return fill_congestion(socket, answer);
    return name == TCP_INFO ? fill_tcp_info(socket, answer) : 0;
}

int info_ioctl(struct socket *socket, unsigned long request, int *answer)
{
    const bool is_for_streams = request == SIOCOUTQNSD || request == SIOCATMARK;
    if (request != FIONREAD && request != SIOCOUTQ && !(is_for_streams && socket->is_stream))
        return -ENOTTY;
    if (!answer)
        return -EFAULT;
    drive_stack();
    const struct socket_status status = socket_status(socket);
    size_t count = request == SIOCOUTQ ? status.queued : status.unsent;
    if (request == SIOCATMARK)
        count = 0;
    else if (status.stage == STAGE_LISTENING)
        return -EINVAL;
    else if (request == FIONREAD)
        count = socket->is_stream ? status.readable : (size_t)datagram_next_length(socket);
    *answer = (int)MIN(count, INT32_MAX);
    return 0;
}
