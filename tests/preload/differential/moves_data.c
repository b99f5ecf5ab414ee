/* Moves that send and receive, by each of libc's calls. */
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/uio.h>
#include <unistd.h>

#include "game.h"

#define SENT_MAX (48 * KIB) /* in a game: less than any buffer holds */
#define LENGTH_MAX 9000
#define CONTROL_SIZE 128

static uint8_t payload[SENT_MAX + LENGTH_MAX];

struct letter {
    struct iovec pieces[3];
    union address peer;
    _Alignas(struct cmsghdr) uint8_t control[CONTROL_SIZE];
    uint8_t room[LENGTH_MAX];
};

void prepare_payload(void)
{
    for (size_t i = 0; i < sizeof payload; i++)
        payload[i] = (uint8_t)roll(256);
    game.file = memfd_create("payload", 0);
    say_result("payload", write(game.file, payload, sizeof payload));
}

static size_t choose_length(void)
{
    const unsigned most = (unsigned)ONE_OF(1, 20, 20, 300, 300, 2000, LENGTH_MAX);
    return roll(most + 1);
}

static void cut(struct iovec pieces[3], void *bytes, size_t length)
{
    uint8_t *data = bytes;
    const size_t first = roll(4) ? roll((unsigned)length + 1) : 0;
    const size_t second = roll((unsigned)(length - first) + 1);
    pieces[0] = (struct iovec){data, first};
    pieces[1] = (struct iovec){data + first, second};
    pieces[2] = (struct iovec){data + first + second, length - first - second};
}

static void send_file(const struct slot *slot, size_t length)
{
    off_t offset = (off_t)game.sent;
    say_result("sendfile", sendfile(slot->fd, game.file, &offset, length));
    say(" to %ld", (long)offset);
}

void move_send(struct slot *slot)
{
    struct letter letter;
    uint8_t *data = payload + game.sent;
    const size_t wanted = choose_length();
    const size_t length = MIN(wanted, (SENT_MAX - game.sent) / 2);
    const int flags = ONE_OF(0, MSG_NOSIGNAL, MSG_DONTWAIT);
    struct msghdr message = {.msg_iov = letter.pieces, .msg_iovlen = 3};
    cut(letter.pieces, data, length);
    say(" %zu bytes, flags %x", length, flags);
    const unsigned call = slot->is_stream || !roll(3) ? roll(8) : 5 + roll(3);
    if (call >= 5 && !slot->is_stream && roll(4)) {
        message.msg_name = &letter.peer;
        message.msg_namelen = choose_peer(slot, &letter.peer);
    }
    struct mmsghdr pair[2] = {{.msg_hdr = message}, {.msg_hdr = message}};
    if (call == 0)
        say_result("write", write(slot->fd, data, length));
    else if (call == 1)
        say_result("writev", writev(slot->fd, letter.pieces, 3));
    else if (call == 2)
        say_result("pwritev2", pwritev2(slot->fd, letter.pieces, 3, roll(8) ? -1 : 0, 0));
    else if (call == 3 && slot->is_stream)
        send_file(slot, length);
    else if (call <= 4)
        say_result("send", send(slot->fd, data, length, flags));
    else if (call == 5)
        slot->is_taken |= say_result("sendto", sendto(slot->fd, data, length, flags,
                                                      message.msg_name, message.msg_namelen)) >= 0;
    else if (call == 6 || slot->is_stream || !message.msg_name || slot->events & POLLERR ||
             getpeername(slot->fd, &(struct sockaddr){0}, &(socklen_t){0}) == 0)
        say_result("sendmsg", sendmsg(slot->fd, &message, flags));
    else /* only where the kernel's instant answer to the first cannot fail the second */
        say_result("sendmmsg", sendmmsg(slot->fd, pair, 2, flags));
    game.sent += length;
}

static void say_bytes(const struct letter *letter)
{
    uint32_t hash = 0;
    for (size_t i = 0; i < sizeof letter->room; i += sizeof hash) {
        uint32_t word = 0;
        memcpy(&word, letter->room + i, sizeof word);
        hash = hash * 16777619U + word;
    }
    say(" #%x", hash);
}

/* An interface's index is left out. */
static void say_envelope(struct msghdr *message)
{
    say_address(message->msg_name, message->msg_namelen);
    say(" flags %x control %zu", message->msg_flags, message->msg_controllen);
    for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
         control = CMSG_NXTHDR(message, control)) {
        const size_t size = control->cmsg_len - CMSG_LEN(0);
        struct in6_addr host = {.s6_addr32 = {0, 0, htonl(0xffff)}};
        say(" (%d %d %zu", control->cmsg_level, control->cmsg_type, size);
        if (control->cmsg_type == IP_PKTINFO && size == sizeof(struct in_pktinfo))
            memcpy(&host.s6_addr32[3], CMSG_DATA(control) + offsetof(struct in_pktinfo, ipi_addr),
                   sizeof(struct in_addr));
        else if (control->cmsg_type == IPV6_PKTINFO && size >= sizeof host)
            memcpy(&host, CMSG_DATA(control), sizeof host);
        else if (size && control->cmsg_type != IP_PKTINFO && control->cmsg_type != IPV6_PKTINFO)
            say(" %u", *CMSG_DATA(control));
        say_host(&host);
        say(")");
    }
}

static struct msghdr prepare(struct letter *letter, size_t length)
{
    memset(letter, 0, sizeof *letter);
    cut(letter->pieces, letter->room, length);
    return (struct msghdr){.msg_name = &letter->peer,
                           .msg_namelen = sizeof letter->peer,
                           .msg_iov = letter->pieces,
                           .msg_iovlen = 3,
                           .msg_control = letter->control,
                           .msg_controllen = roll(4) ? CONTROL_SIZE : roll(64)};
}

static void receive_messages(const struct slot *slot, size_t length, int flags, bool several)
{
    static struct letter letters[2];
    struct mmsghdr pair[2];
    for (size_t i = 0; i < 2; i++)
        pair[i] = (struct mmsghdr){.msg_hdr = prepare(&letters[i], length)};
    ssize_t count = 0;
    if (several)
        count = say_result("recvmmsg", recvmmsg(slot->fd, pair, 2, flags | MSG_WAITFORONE, NULL));
    else
        count = say_result("recvmsg", recvmsg(slot->fd, &pair[0].msg_hdr, flags)) >= 0;
    for (ssize_t i = 0; i < count; i++) {
        say(" {%u", pair[i].msg_len);
        say_envelope(&pair[i].msg_hdr);
        say_bytes(&letters[i]);
        say("}");
    }
}

void move_receive(struct slot *slot)
{
    static struct letter letter;
    const size_t length = choose_length();
    int flags = ONE_OF(0, 0, 0, MSG_DONTWAIT, MSG_PEEK, MSG_TRUNC, MSG_WAITALL,
                       MSG_PEEK | MSG_TRUNC, MSG_PEEK | MSG_WAITALL);
    const bool is_ready = slot->events & (POLLIN | POLLERR | POLLHUP);
    const bool would_block = slot->blocks && !is_ready;
    socklen_t peer_length = sizeof letter.peer;
    if (would_block ||
        (flags & MSG_WAITALL && length > (size_t)slot->readable && !(slot->events & POLLRDHUP)))
        flags |= MSG_DONTWAIT;
    prepare(&letter, length);
    say(" %zu bytes, flags %x", length, flags);
    const unsigned call = would_block ? 3 + roll(4) : roll(7);
    if (call == 0)
        say_result("read", read(slot->fd, letter.room, length));
    else if (call == 1)
        say_result("readv", readv(slot->fd, letter.pieces, 3));
    else if (call == 2)
        say_result("preadv2", preadv2(slot->fd, letter.pieces, 3, roll(8) ? -1 : 0, 0));
    else if (call == 3)
        say_result("recv", recv(slot->fd, letter.room, length, flags));
    else if (call > 4)
        receive_messages(slot, length, flags, call == 6);
    else if (say_result("recvfrom", recvfrom(slot->fd, letter.room, length, flags, &letter.peer.any,
                                             &peer_length)) >= 0)
        say_address(&letter.peer, peer_length);
    say_bytes(&letter);
}
