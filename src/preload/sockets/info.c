/* Reports a socket's state in Linux's terms, for getsockopt() and ioctl(). */
#include <errno.h>
#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <string.h>
#include <sys/ioctl.h>

#include "preload/sockets/address.h"
#include "preload/sockets/cmsg.h"
#include "preload/sockets/datagram.h"
#include "preload/sockets/urgent.h"
#include "preload/thread/drive.h"

#define CONGESTION_NAME_SIZE 16
#define THRESHOLD_INFINITE INT32_MAX
#define REORDERING_DEFAULT 3 /* segments */
#define MSS_DEFAULT 536
#define INITIAL_WINDOW 10 /* segments */

_Static_assert(sizeof(struct tcp_info) <= ANSWER_SIZE_MAX, "an answer holds struct tcp_info");

static struct sheaf_tcp_info tcp_info_of(const struct socket *socket)
{
    struct sheaf_tcp_info info = {.size = sizeof info};
    sheaf_tcp_info(socket->handle, &info);
    return info;
}

static struct tcp_details details_of(const struct socket *socket)
{
    struct tcp_details details;
    stack_tcp_details(socket->handle, &details);
    return details;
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

static uint32_t in_units(uint64_t amount, uint64_t unit)
{
    return (uint32_t)((amount + unit - 1) / unit);
}

static void add_path(struct tcp_info *info, const struct sheaf_tcp_info *own,
                     const struct tcp_details *details)
{
    const uint64_t segment = own->segment_size ? own->segment_size : MSS_DEFAULT;
    info->tcpi_rto = in_units(own->retransmit_timeout << details->backoff, MICROSECOND);
    info->tcpi_ato = in_units(details->ack_delay, MICROSECOND);
    info->tcpi_snd_mss = (uint32_t)segment;
    info->tcpi_rcv_mss = MAX(details->receive_mss, (uint32_t)MIN(segment, MSS_DEFAULT));
    info->tcpi_advmss = details->advertised_mss;
    info->tcpi_pmtu = (uint32_t)own->path_mtu;
    info->tcpi_rtt = in_units(own->rtt, MICROSECOND);
    info->tcpi_rttvar = in_units(own->rtt_variance, MICROSECOND);
    info->tcpi_min_rtt = own->min_rtt ? in_units(own->min_rtt, MICROSECOND) : UINT32_MAX;
    info->tcpi_rcv_rtt = in_units(details->receive_rtt, MICROSECOND);
    info->tcpi_snd_ssthresh = !own->slow_start_threshold || own->slow_start_threshold >= 1024 * MIB
                                  ? THRESHOLD_INFINITE
                                  : (uint32_t)(own->slow_start_threshold / segment);
    if (own->congestion_window)
        info->tcpi_snd_cwnd = (uint32_t)(own->congestion_window / segment);
    info->tcpi_snd_wnd = (uint32_t)own->send_window;
    info->tcpi_rcv_space = (uint32_t)own->receive_window;
    info->tcpi_rcv_ssthresh = details->receive_buffer;
    /* A sender that is not paced sends a window in each round trip. */
    const uint64_t rate = own->pacing_rate ? own->pacing_rate
                          : own->rtt       ? own->congestion_window * SECOND / own->rtt
                                           : UINT64_MAX;
    info->tcpi_pacing_rate = MIN(rate, info->tcpi_max_pacing_rate);
    info->tcpi_delivery_rate = details->delivery_rate;
    info->tcpi_delivery_rate_app_limited = details->is_app_limited;
    info->tcpi_options = (details->uses_timestamps ? TCPI_OPT_TIMESTAMPS : 0) |
                         (details->uses_sack ? TCPI_OPT_SACK : 0) |
                         (details->uses_scaling ? TCPI_OPT_WSCALE : 0) |
                         (details->uses_ecn ? TCPI_OPT_ECN | TCPI_OPT_ECN_SEEN : 0);
    info->tcpi_snd_wscale = details->send_scale & 0xfU;
    info->tcpi_rcv_wscale = details->receive_scale & 0xfU;
}

/* Linux counts segments where the stack counts bytes, so those numbers are of full segments. */
static void add_progress(struct tcp_info *info, const struct sheaf_tcp_info *own,
                         const struct tcp_details *details)
{
    const uint32_t segment = info->tcpi_snd_mss;
    info->tcpi_ca_state = details->ca_state;
    info->tcpi_retransmits = details->retransmits;
    info->tcpi_probes = details->probes;
    info->tcpi_backoff = details->backoff;
    info->tcpi_unacked = in_units(details->bytes_outstanding, segment);
    info->tcpi_sacked = in_units(details->bytes_sacked, segment);
    info->tcpi_lost = in_units(details->bytes_lost, segment);
    info->tcpi_retrans = in_units(details->bytes_resent, segment);
    info->tcpi_last_data_sent = (uint32_t)(details->since_data_sent / MILLISECOND);
    info->tcpi_last_data_recv = (uint32_t)(details->since_data_received / MILLISECOND);
    info->tcpi_last_ack_recv = (uint32_t)(details->since_ack_received / MILLISECOND);
    info->tcpi_total_retrans = (uint32_t)own->retransmits;
    info->tcpi_bytes_acked = own->bytes_acked;
    info->tcpi_bytes_received = own->bytes_received;
    info->tcpi_bytes_sent = details->bytes_sent;
    info->tcpi_bytes_retrans = details->bytes_retransmitted;
    info->tcpi_segs_out = details->segments_out;
    info->tcpi_segs_in = details->segments_in;
    info->tcpi_data_segs_out = details->data_segments_out;
    info->tcpi_data_segs_in = details->data_segments_in;
    info->tcpi_busy_time = details->busy_time / MICROSECOND;
    info->tcpi_rwnd_limited = details->window_limited_time / MICROSECOND;
    info->tcpi_sndbuf_limited = details->buffer_limited_time / MICROSECOND;
    const uint32_t originals =
        details->data_segments_out - info->tcpi_total_retrans + info->tcpi_sacked;
    info->tcpi_delivered = originals - MIN(info->tcpi_unacked, originals) + (own->rtt != 0);
    info->tcpi_delivered_ce = details->segments_marked;
    info->tcpi_dsack_dups = details->dsacks;
    info->tcpi_reord_seen = details->reorderings;
    info->tcpi_rcv_ooopack = details->segments_out_of_order;
}

/* The answer ends where Linux 5.14's does, so that a program can tell that later fields are absent.
 */
static socklen_t fill_tcp_info(struct socket *socket, union answer *answer)
{
    const socklen_t size = offsetof(struct tcp_info, tcpi_snd_wnd) + sizeof(uint32_t);
    drive_stack();
    const struct sheaf_tcp_info own = tcp_info_of(socket);
    const struct tcp_details details = details_of(socket);
    const struct socket_status status = socket_status(socket);
    struct tcp_info info = {
        .tcpi_state = state_number(own.state),
        .tcpi_snd_cwnd = INITIAL_WINDOW,
        .tcpi_reordering = REORDERING_DEFAULT,
        .tcpi_pacing_rate = UINT64_MAX,
        .tcpi_max_pacing_rate = socket->options.values[OPTION_MAX_PACING_RATE].rate,
        .tcpi_notsent_bytes = (uint32_t)status.unsent,
    };
    if (status.stage == STAGE_LISTENING) {
        info.tcpi_unacked = (uint32_t)status.readable;
        info.tcpi_sacked = details.backlog - 1;
    } else {
        add_path(&info, &own, &details);
        add_progress(&info, &own, &details);
    }
    memcpy(answer->bytes, &info, size);
    return size;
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
    const char *name = algorithm == SHEAF_BBR ? "bbr" : "cubic";
    strncpy(answer->bytes, details_of(socket).uses_reno ? "reno" : name, CONGESTION_NAME_SIZE);
    return CONGESTION_NAME_SIZE;
}

/* With no error of ours, the placeholder may have one. */
static socklen_t fill_error(struct socket *socket, union answer *answer)
{
    drive_stack();
    const int error = socket_take_error(socket);
    return error || socket->file.kernel_fd < 0 ? fill_number(answer, (unsigned)-error) : 0;
}

static socklen_t fill_memory(struct socket *socket, union answer *answer)
{
    const struct socket_status status = socket_status(socket);
    uint32_t memory[SK_MEMINFO_VARS] = {
        [SK_MEMINFO_RMEM_ALLOC] = (uint32_t)status.readable,
        [SK_MEMINFO_RCVBUF] = (uint32_t)socket_option(socket, OPTION_RECEIVE_BUFFER),
        [SK_MEMINFO_SNDBUF] = (uint32_t)socket_option(socket, OPTION_SEND_BUFFER),
        [SK_MEMINFO_WMEM_QUEUED] = (uint32_t)status.queued,
    };
    if (!socket->is_stream)
        memory[SK_MEMINFO_RMEM_ALLOC] =
            (uint32_t)stack_datagram_memory(socket->handle, &memory[SK_MEMINFO_DROPS]);
    memcpy(answer->bytes, memory, sizeof memory);
    return sizeof memory;
}

static socklen_t fill_peer(const struct socket *socket, union answer *answer)
{
    struct sheaf_endpoint peer;
    socklen_t length = sizeof *answer;
    sheaf_socket_endpoints(socket->handle, NULL, &peer);
    address_export(&peer, socket->family, (struct sockaddr *)answer->bytes, &length);
    return peer.port ? length : 0;
}

/* IP_PKTOPTIONS: the control messages of a connection's SYN. They tell a server the interface. */
static socklen_t fill_syn_controls(const struct socket *socket, union answer *answer)
{
    const struct tcp_details details = details_of(socket);
    struct msghdr message = {.msg_control = answer->bytes, .msg_controllen = sizeof *answer};
    const struct cmsg_writer writer = cmsg_begin(&message);
    struct sheaf_endpoint local;
    sheaf_socket_endpoints(socket->handle, &local, NULL);
    memset(answer, 0, sizeof *answer);
    if (details.link)
        cmsg_put_ip_fields(&writer, socket,
                           &(struct datagram_info){.destination = local.address,
                                                   .link = details.link,
                                                   .hop_limit = details.syn_hop_limit,
                                                   .traffic_class = details.syn_traffic_class});
    return (socklen_t)message.msg_controllen;
}

static socklen_t get_socket_option(struct socket *socket, int name, union answer *answer)
{
    switch (name) {
    case SO_ERROR:
        return fill_error(socket, answer);
    case SO_ACCEPTCONN:
        return fill_number(answer, socket_status(socket).stage == STAGE_LISTENING);
    case SO_MEMINFO:
        return fill_memory(socket, answer);
    case SO_PEERNAME:
        return fill_peer(socket, answer);
    default:
        return 0;
    }
}

static socklen_t get_tcp_option(struct socket *socket, int name, union answer *answer)
{
    const bool was_connected = socket_status(socket).was_connected;
    if (name == TCP_MAXSEG && was_connected)
        return fill_number(answer, tcp_info_of(socket).segment_size);
    if (name == TCP_WINDOW_CLAMP && was_connected && !socket_option(socket, OPTION_WINDOW_CLAMP))
        return fill_number(answer, details_of(socket).receive_buffer);
    if (name == TCP_QUICKACK)
        return fill_number(answer, !details_of(socket).delays_acks);
    if (name == TCP_CONGESTION)
        return fill_congestion(socket, answer);
    return name == TCP_INFO ? fill_tcp_info(socket, answer) : 0;
}

socklen_t info_get_option(struct socket *socket, int level, int name, union answer *answer)
{
    if (level == SOL_SOCKET)
        return get_socket_option(socket, name, answer);
    if (level == IPPROTO_TCP)
        return socket->is_stream ? get_tcp_option(socket, name, answer) : 0;
    const bool is_ipv6 = level == IPPROTO_IPV6 && socket->family == AF_INET6;
    if (socket->is_stream && ((level == IPPROTO_IP && name == IP_PKTOPTIONS) ||
                              (is_ipv6 && name == IPV6_2292PKTOPTIONS)))
        return fill_syn_controls(socket, answer);
    const struct ip6_mtuinfo path = {.ip6m_mtu = stack_path_mtu(socket->handle)};
    if (!path.ip6m_mtu)
        return 0;
    if ((level == IPPROTO_IP && name == IP_MTU) || (is_ipv6 && name == IPV6_MTU))
        return fill_number(answer, path.ip6m_mtu);
    memcpy(answer->bytes, &path, sizeof path);
    return is_ipv6 && name == IPV6_PATHMTU ? sizeof path : 0;
}

/* The placeholder answers if the latest datagram was the kernel's. */
static int get_arrival_time(const struct socket *socket, bool in_nanoseconds, void *answer)
{
    if (!socket->last_arrival)
        return -ENOTTY;
    struct timespec time = cmsg_real_time(socket->last_arrival);
    time.tv_nsec /= in_nanoseconds ? 1 : (long)MICROSECOND;
    memcpy(answer, &time, sizeof time);
    return 0;
}

int info_ioctl(struct socket *socket, unsigned long request, void *answer)
{
    const bool is_for_streams = request == SIOCOUTQNSD || request == SIOCATMARK;
    if (answer && (request == SIOCGSTAMP_OLD || request == SIOCGSTAMPNS_OLD))
        return get_arrival_time(socket, request == SIOCGSTAMPNS_OLD, answer);
    if (request != FIONREAD && request != SIOCOUTQ && !(is_for_streams && socket->is_stream))
        return -ENOTTY;
    if (!answer)
        return -EFAULT;
    drive_stack();
    const struct socket_status status = socket_status(socket);
    size_t count = request == SIOCOUTQ ? status.queued : status.unsent;
    if (request == SIOCATMARK)
        count = urgent_is_at_mark(socket);
    else if (status.stage == STAGE_LISTENING)
        return -EINVAL;
    else if (request == FIONREAD)
        count = socket->is_stream ? urgent_count_readable(socket, status.readable)
                                  : (size_t)datagram_next_length(socket);
    memcpy(answer, &(int){(int)MIN(count, INT32_MAX)}, sizeof(int)); /* it may be unaligned */
    return 0;
}
