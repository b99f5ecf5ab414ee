/* Steps that send and receive, by each of libc's calls. */
#include <time.h> /* for the next header */

#include <linux/errqueue.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/uio.h>
#include <unistd.h>

#include "sequence.h"

#define SENT_MAX (48 * KIB) /* in a sequence: less than any buffer holds */
#define LENGTH_MAX 9000
#define CONTROL_SIZE 128

static uint8_t payload[SENT_MAX + LENGTH_MAX];

struct received_message {
    struct iovec pieces[3];
    union address peer;
    _Alignas(struct cmsghdr) uint8_t control[CONTROL_SIZE];
    uint8_t room[LENGTH_MAX];
};

void prepare_payload(void)
{
    for (size_t i = 0; i < sizeof payload; i++)
        payload[i] = (uint8_t)random_below(256);
    sequence.file = memfd_create("payload", 0);
    log_result("payload", write(sequence.file, payload, sizeof payload));
}

static size_t choose_length(void)
{
    const unsigned most = (unsigned)ONE_OF(1, 20, 20, 300, 300, 2000, LENGTH_MAX);
    return random_below(most + 1);
}

static void cut(struct iovec pieces[3], void *bytes, size_t length)
{
    uint8_t *data = bytes;
    const size_t first = random_below(4) ? random_below((unsigned)length + 1) : 0;
    const size_t second = random_below((unsigned)(length - first) + 1);
    pieces[0] = (struct iovec){data, first};
    pieces[1] = (struct iovec){data + first, second};
    pieces[2] = (struct iovec){data + first + second, length - first - second};
}

static void send_file(const struct slot *slot, size_t length)
{
    off_t offset = (off_t)sequence.sent;
    log_result("sendfile", sendfile(slot->fd, sequence.file, &offset, length));
    log_text(" to %ld", (long)offset);
}

void step_send(struct slot *slot)
{
    struct received_message received_message;
    uint8_t *data = payload + sequence.sent;
    const size_t wanted = choose_length();
    const size_t length = MIN(wanted, (SENT_MAX - sequence.sent) / 2);
    int flags = ONE_OF(0, MSG_NOSIGNAL, MSG_DONTWAIT);
    if (sequence.is_unusual && slot->is_stream && !random_below(3))
        flags |= MSG_OOB;
    struct msghdr message = {.msg_iov = received_message.pieces, .msg_iovlen = 3};
    cut(received_message.pieces, data, length);
    log_text(" %zu bytes, flags %x", length, flags);
    const unsigned call =
        slot->is_stream || !random_below(3) ? random_below(8) : 5 + random_below(3);
    if (call >= 5 && !slot->is_stream && random_below(4)) {
        message.msg_name = &received_message.peer;
        message.msg_namelen = choose_peer(slot, &received_message.peer);
    }
    struct mmsghdr pair[2] = {{.msg_hdr = message}, {.msg_hdr = message}};
    if (call == 0)
        log_result("write", write(slot->fd, data, length));
    else if (call == 1)
        log_result("writev", writev(slot->fd, received_message.pieces, 3));
    else if (call == 2)
        log_result("pwritev2",
                   pwritev2(slot->fd, received_message.pieces, 3, random_below(8) ? -1 : 0, 0));
    else if (call == 3 && slot->is_stream)
        send_file(slot, length);
    else if (call <= 4)
        log_result("send", send(slot->fd, data, length, flags));
    else if (call == 5)
        slot->is_adopted |=
            log_result("sendto", sendto(slot->fd, data, length, flags, message.msg_name,
                                        message.msg_namelen)) >= 0;
    else if (call == 6 || slot->is_stream || sequence.is_unusual || !message.msg_name ||
             slot->events & POLLERR ||
             getpeername(slot->fd, &(struct sockaddr){0}, &(socklen_t){0}) == 0)
        log_result("sendmsg", sendmsg(slot->fd, &message, flags));
    else /* only where the kernel's instant answer to the first cannot fail the second */
        log_result("sendmmsg", sendmmsg(slot->fd, pair, 2, flags));
    sequence.sent += length;
}

static void log_bytes(const struct received_message *received_message)
{
    uint32_t hash = 0;
    for (size_t i = 0; i < sizeof received_message->room; i += sizeof hash) {
        uint32_t word = 0;
        memcpy(&word, received_message->room + i, sizeof word);
        hash = hash * 16777619U + word;
    }
    log_text(" #%x", hash);
}

static bool is_report(const struct cmsghdr *control)
{
    return control->cmsg_type == (control->cmsg_level == IPPROTO_IP ? IP_RECVERR : IPV6_RECVERR);
}

/* An interface's index is left out. */
static void log_name_and_controls(struct msghdr *message)
{
    log_address(message->msg_name, message->msg_namelen);
    log_text(" flags %x control %zu", message->msg_flags, message->msg_controllen);
    for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
         control = CMSG_NXTHDR(message, control)) {
        const size_t size = control->cmsg_len - CMSG_LEN(0);
        struct in6_addr host = {.s6_addr32 = {0, 0, htonl(0xffff)}};
        log_text(" (%d %d %zu", control->cmsg_level, control->cmsg_type, size);
        if (control->cmsg_level == SOL_SOCKET)
            log_text(" time");
        else if (is_report(control) && size >= offsetof(struct sock_extended_err, ee_pad))
            log_text(" %u %u %u %u", CMSG_DATA(control)[0], CMSG_DATA(control)[4],
                     CMSG_DATA(control)[5], CMSG_DATA(control)[6]);
        else if (message->msg_flags & MSG_ERRQUEUE) /* the rest is up to whoever sent the error */
            continue;
        else if (control->cmsg_type == IP_PKTINFO && size == sizeof(struct in_pktinfo))
            memcpy(&host.s6_addr32[3], CMSG_DATA(control) + offsetof(struct in_pktinfo, ipi_addr),
                   sizeof(struct in_addr));
        else if (control->cmsg_type == IPV6_PKTINFO && size >= sizeof host)
            memcpy(&host, CMSG_DATA(control), sizeof host);
        else if (size && control->cmsg_type != IP_PKTINFO && control->cmsg_type != IPV6_PKTINFO)
            log_text(" %u", *CMSG_DATA(control));
        log_host(&host);
        log_text(")");
    }
}

static struct msghdr prepare(struct received_message *received_message, size_t length)
{
    memset(received_message, 0, sizeof *received_message);
    cut(received_message->pieces, received_message->room, length);
    return (struct msghdr){.msg_name = &received_message->peer,
                           .msg_namelen = sizeof received_message->peer,
                           .msg_iov = received_message->pieces,
                           .msg_iovlen = 3,
                           .msg_control = received_message->control,
                           .msg_controllen = random_below(4) ? CONTROL_SIZE : random_below(64)};
}

static void receive_messages(const struct slot *slot, size_t length, int flags, bool several)
{
    static struct received_message letters[2];
    struct mmsghdr pair[2];
    for (size_t i = 0; i < 2; i++)
        pair[i] = (struct mmsghdr){.msg_hdr = prepare(&letters[i], length)};
    ssize_t count = 0;
    if (several)
        count = log_result("recvmmsg", recvmmsg(slot->fd, pair, 2, flags | MSG_WAITFORONE, NULL));
    else
        count = log_result("recvmsg", recvmsg(slot->fd, &pair[0].msg_hdr, flags)) >= 0;
    for (ssize_t i = 0; i < count; i++) {
        log_text(" {%u", pair[i].msg_len);
        log_name_and_controls(&pair[i].msg_hdr);
        log_bytes(&letters[i]);
        log_text("}");
    }
}

void step_receive(struct slot *slot)
{
    static struct received_message received_message;
    const size_t length = choose_length();
    int flags = ONE_OF(0, 0, 0, MSG_DONTWAIT, MSG_PEEK, MSG_TRUNC, MSG_WAITALL,
                       MSG_PEEK | MSG_TRUNC, MSG_PEEK | MSG_WAITALL);
    const bool is_ready = slot->events & (POLLIN | POLLERR | POLLHUP);
    const bool would_block = slot->blocks && (!is_ready || sequence.is_unusual);
    if (sequence.is_unusual && !random_below(4))
        flags |= slot->is_stream ? MSG_OOB : MSG_ERRQUEUE;
    socklen_t peer_length = sizeof received_message.peer;
    if (would_block ||
        (flags & MSG_WAITALL && length > (size_t)slot->readable && !(slot->events & POLLRDHUP)))
        flags |= MSG_DONTWAIT;
    prepare(&received_message, length);
    log_text(" %zu bytes, flags %x", length, flags);
    const unsigned call = would_block ? 3 + random_below(4) : random_below(7);
    if (call == 0)
        log_result("read", read(slot->fd, received_message.room, length));
    else if (call == 1)
        log_result("readv", readv(slot->fd, received_message.pieces, 3));
    else if (call == 2)
        log_result("preadv2",
                   preadv2(slot->fd, received_message.pieces, 3, random_below(8) ? -1 : 0, 0));
    else if (call == 3)
        log_result("recv", recv(slot->fd, received_message.room, length, flags));
    else if (call > 4)
        receive_messages(slot, length, flags, call == 6);
    else if (log_result("recvfrom", recvfrom(slot->fd, received_message.room, length, flags,
                                             &received_message.peer.any, &peer_length)) >= 0)
        log_address(&received_message.peer, peer_length);
    log_bytes(&received_message);
}
