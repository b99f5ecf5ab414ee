#include "preload/sockets/error_queue.h"

#include <time.h> /* for the next header */

#include <linux/errqueue.h>
#include <linux/net_tstamp.h>
#include <string.h>

#include "preload/sockets/address.h"
#include "preload/sockets/cmsg.h"
#include "preload/sockets/iov_cursor.h"

struct report {
    struct sock_extended_err error;
    struct sockaddr_in6 offender; /* of the socket's family, or zeros */
};

static const struct datagram_error *oldest(const struct socket *socket)
{
    return socket->is_stream ? NULL : stack_peek_error(socket->handle);
}

bool error_queue_is_empty(const struct socket *socket)
{
    return socket->zero_copy_reported == socket->zero_copy_sends && !oldest(socket);
}

static void put_report(const struct cmsg_writer *writer, const struct socket *socket,
                       const struct report *report)
{
    if (socket->family == AF_INET6)
        cmsg_put(writer, IPPROTO_IPV6, IPV6_RECVERR, report, sizeof *report);
    else
        cmsg_put(writer, IPPROTO_IP, IP_RECVERR, report,
                 sizeof report->error + sizeof(struct sockaddr_in));
}

static ssize_t report_copies(struct socket *socket, struct msghdr *message)
{
    const struct cmsg_writer writer = cmsg_begin(message);
    const struct report report = {.error = {.ee_origin = SO_EE_ORIGIN_ZEROCOPY,
                                            .ee_code = SO_EE_CODE_ZEROCOPY_COPIED,
                                            .ee_info = socket->zero_copy_reported,
                                            .ee_data = socket->zero_copy_sends - 1}};
    socket->zero_copy_reported = socket->zero_copy_sends;
    socket_clear_message(message);
    message->msg_flags = MSG_ERRQUEUE;
    put_report(&writer, socket, &report);
    return 0;
}

static struct report report_of(const struct socket *socket, const struct datagram_error *entry)
{
    struct report report = {.error = {.ee_errno = (uint32_t)-entry->error,
                                      .ee_origin = SO_EE_ORIGIN_LOCAL,
                                      .ee_type = entry->icmp_type,
                                      .ee_code = entry->icmp_code,
                                      .ee_info = entry->info}};
    if (entry->origin == ORIGIN_ICMP) {
        const struct ip_address address = address_to_ip(&entry->reporter);
        const struct sheaf_endpoint reporter = {
            entry->reporter, 0, ip_is_link_local(&address) ? entry->envelope.link : 0};
        report.error.ee_origin =
            sheaf_address_is_ipv4(&entry->reporter) ? SO_EE_ORIGIN_ICMP : SO_EE_ORIGIN_ICMP6;
        address_export(&reporter, socket->family, (struct sockaddr *)&report.offender,
                       &(socklen_t){sizeof report.offender});
    } else if (entry->origin != ORIGIN_LOCAL) {
        report.error.ee_origin = SO_EE_ORIGIN_TIMESTAMPING;
        report.error.ee_info = entry->origin == ORIGIN_SENT ? SCM_TSTAMP_SND : SCM_TSTAMP_SCHED;
        report.error.ee_data = entry->info;
    }
    return report;
}

/* The pending error is always that of the oldest ICMP entry, as long as one is first in line. */
static void consume(struct socket *socket, bool was_icmp)
{
    socket_status(socket);
    stack_consume_error(socket->handle);
    const struct datagram_error *next = oldest(socket);
    if (next && next->origin == ORIGIN_ICMP)
        socket->error = next->error;
    else if (was_icmp)
        socket->error = 0;
    if (next)
        file_wake(&socket->file, POLLERR);
}

ssize_t error_queue_receive(struct socket *socket, struct msghdr *message)
{
    const struct datagram_error *entry = oldest(socket);
    struct iov_cursor cursor;
    const int error = iov_cursor_start(&cursor, message->msg_iov, message->msg_iovlen);
    if (error || error_queue_is_empty(socket))
        return error ? error : -EAGAIN;
    if (!entry)
        return report_copies(socket, message);
    const bool is_stamp = entry->origin >= ORIGIN_SCHEDULED;
    const int stamping = is_stamp ? socket_option(socket, OPTION_STAMPING) : 0;
    const size_t length = stamping & SOF_TIMESTAMPING_OPT_TSONLY ? 0 : entry->length;
    while (cursor.left && cursor.done < length) {
        const struct iovec room = iov_cursor_next(&cursor);
        const size_t part = MIN(room.iov_len, length - cursor.done);
        memcpy(room.iov_base, entry->data + cursor.done, part);
        iov_cursor_advance(&cursor, part);
    }
    const struct cmsg_writer writer = cmsg_begin(message);
    message->msg_flags = MSG_ERRQUEUE | (cursor.done < length ? MSG_TRUNC : 0);
    if (message->msg_name && is_stamp)
        message->msg_namelen = 0;
    else if (message->msg_name)
        address_export(&entry->envelope.source, socket->family, message->msg_name,
                       &message->msg_namelen);
    cmsg_put_timestamps(&writer, socket, entry->envelope.arrived_at, is_stamp);
    if (entry->origin == ORIGIN_ICMP || stamping & SOF_TIMESTAMPING_OPT_CMSG)
        cmsg_put_ip_fields(&writer, socket, &entry->envelope);
    const struct report report = report_of(socket, entry);
    put_report(&writer, socket, &report);
    consume(socket, entry->origin == ORIGIN_ICMP);
    return (ssize_t)cursor.done;
}
