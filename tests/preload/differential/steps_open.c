/* Steps that open, address, connect and close sockets. */
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "sequence.h"

static struct slot *empty_slot(void)
{
    for (struct slot *slot = sequence.slots; slot < sequence.slots + SLOTS; slot++) {
        if (slot->fd < 0)
            return slot;
    }
    return NULL;
}

static void fill(struct slot *slot, int fd, int family, bool is_stream, enum role role)
{
    sequence.roles[sequence.step] = role;
    *slot = (struct slot){fd, family, &sequence.roles[sequence.step], .is_stream = is_stream};
}

static bool may_become(const struct slot *slot, enum role role)
{
    return slot->state != TCP_CLOSE || *slot->role == ROLE_NONE ||
           (role == ROLE_PEER && *slot->role == role);
}

static bool has_listener(void)
{
    for (const struct slot *slot = sequence.slots; slot < sequence.slots + SLOTS; slot++) {
        if (slot->fd >= 0 && slot->state == TCP_LISTEN)
            return true;
    }
    return false;
}

static socklen_t make_address(union address *address, int family, bool is_ipv4, uint16_t port)
{
    if (family == AF_INET) {
        address->ipv4 = (struct sockaddr_in){AF_INET, port, sequence.ipv4, {0}};
        return sizeof address->ipv4;
    }
    const struct in6_addr mapped = {.s6_addr32 = {0, 0, htonl(0xffff), sequence.ipv4.s_addr}};
    address->ipv6 = (struct sockaddr_in6){AF_INET6, port, 0, is_ipv4 ? mapped : sequence.ipv6, 0};
    return sizeof address->ipv6;
}

static bool is_ipv4(const union address *address)
{
    return address->any.sa_family == AF_INET || IN6_IS_ADDR_V4MAPPED(&address->ipv6.sin6_addr);
}

/* Neither Nagle's rule nor pacing may put a timer between a send and its arrival. */
void step_open(struct slot *slot)
{
    const int on = 1;
    const bool is_stream = random_below(3);
    const int family = ONE_OF(AF_INET, AF_INET6);
    const int type = (is_stream ? SOCK_STREAM : SOCK_DGRAM) | ONE_OF(0, SOCK_NONBLOCK);
    fill(slot, socket(family, type, 0), family, is_stream, ROLE_NONE);
    log_text(" socket %s%d", is_stream ? "tcp" : "udp", family == AF_INET ? 4 : 6);
    if (is_stream) {
        setsockopt(slot->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        setsockopt(slot->fd, IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
    }
    if (!random_below(3))
        log_result("reuse", setsockopt(slot->fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on));
    if (family == AF_INET6 && !random_below(5))
        log_result("v6only", setsockopt(slot->fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on));
    if (is_stream && !has_listener()) {
        step_bind(slot);
        step_listen(slot);
    }
}

/*
 * Sheaf lets a stream bind to a port that only TIME-WAIT keeps, and learns of a wildcard's clash at
 * listen(). So a stream tries no port but a listener's, once in a sequence, and on one address.
 */
static uint16_t choose_port(const struct slot *slot, bool on_wildcard)
{
    const struct slot *other = &sequence.slots[random_below(SLOTS)];
    const bool may_clash = other->fd >= 0 && other->is_stream == slot->is_stream &&
                           (slot->is_stream || other->family == slot->family) &&
                           ntohs(other->name.ipv4.sin_port) < sequence.next_port &&
                           (!slot->is_stream ||
                            (other->state == TCP_LISTEN && !on_wildcard && !sequence.shared_ports));
    if (may_clash && random_below(2)) {
        sequence.shared_ports += slot->is_stream;
        return other->name.ipv4.sin_port;
    }
    return random_below(5) || (slot->is_stream && on_wildcard) ? htons(sequence.next_port++) : 0;
}

void step_bind(struct slot *slot)
{
    union address local;
    const bool on_wildcard = !random_below(3);
    const uint16_t port = choose_port(slot, on_wildcard);
    const socklen_t length = make_address(&local, slot->family, !random_below(4), port);
    if (on_wildcard && slot->family == AF_INET)
        local.ipv4.sin_addr.s_addr = INADDR_ANY;
    else if (on_wildcard)
        local.ipv6.sin6_addr = in6addr_any;
    /* Sheaf keeps an ended stream's port until its data is read, and TIME-WAIT may keep Linux's. */
    if (slot->state == TCP_CLOSE && *slot->role == ROLE_PEER && (slot->readable || on_wildcard))
        return;
    log_address(&local, length);
    if (log_result("bind", bind(slot->fd, &local.any, random_below(20) ? length : 8)) < 0)
        return;
    slot->bound = local;
    slot->is_adopted = slot->is_adopted || !slot->is_stream || !on_wildcard;
}

void step_listen(struct slot *slot)
{
    if (may_become(slot, ROLE_LISTENER) && !log_result("listen", listen(slot->fd, ONE_OF(-1, 128))))
        *slot->role = ROLE_LISTENER;
}

socklen_t choose_peer(const struct slot *slot, union address *peer)
{
    const unsigned start = random_below(SLOTS);
    bool to_ipv4 = random_below(2);
    uint16_t port = htons(sequence.first_port);
    for (unsigned i = 0, tries = random_below(8) ? SLOTS : 0; i < tries; i++) {
        const struct slot *other = &sequence.slots[(start + i) % SLOTS];
        if (other->fd < 0 || other->is_stream != slot->is_stream || !other->name.ipv4.sin_port ||
            !other->is_adopted || (other->is_stream && other->state != TCP_LISTEN))
            continue;
        port = other->name.ipv4.sin_port;
        if (other->family == AF_INET || !is_wildcard(&other->name))
            to_ipv4 = is_ipv4(&other->name);
        break;
    }
    /* A socket with an address keeps to its family. */
    if (!is_wildcard(&slot->name))
        to_ipv4 = is_ipv4(&slot->name);
    const socklen_t length =
        make_address(peer, to_ipv4 && !random_below(8) ? AF_INET : slot->family, to_ipv4, port);
    log_address(peer, length);
    return length;
}

void step_connect(struct slot *slot)
{
    union address peer;
    if (!may_become(slot, ROLE_PEER))
        return;
    if (slot->state == TCP_CLOSE)
        *slot->role = ROLE_PEER;
    const socklen_t length = choose_peer(slot, &peer);
    if (!log_result("connect", connect(slot->fd, &peer.any, length)))
        slot->is_adopted = true;
}

void step_disconnect(struct slot *slot)
{
    const struct sockaddr nobody = {.sa_family = AF_UNSPEC};
    /* Linux goes on matching datagrams against a former IPv6 peer. */
    if (slot->is_stream || slot->family == AF_INET)
        log_result("disconnect", connect(slot->fd, &nobody, sizeof nobody));
}

void step_accept(struct slot *slot)
{
    struct slot *free_slot = empty_slot();
    union address peer;
    socklen_t length = sizeof peer;
    if (slot->state == TCP_LISTEN && slot->blocks && !slot->readable)
        return;
    const int fd = random_below(2)
                       ? accept(slot->fd, &peer.any, &length)
                       : accept4(slot->fd, &peer.any, &length, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (log_result("accept", MIN(fd, 0)) < 0)
        return;
    log_address(&peer, length);
    log_result("flags", fcntl(fd, F_GETFD));
    if (free_slot) {
        fill(free_slot, fd, slot->family, true, ROLE_PEER);
        log_text(" as %td", free_slot - sequence.slots);
    } else {
        close(fd);
    }
}

void step_shutdown(struct slot *slot)
{
    const int how = ONE_OF(SHUT_RD, SHUT_WR, SHUT_WR, SHUT_WR, SHUT_RDWR, 7);
    /* Sheaf forgets what was shut before a socket had an address, or a stream a peer. */
    if (!slot->is_adopted || (slot->state == TCP_CLOSE && !(slot->events & POLLRDHUP)))
        return;
    log_text(" how %d", how);
    log_result("shutdown", shutdown(slot->fd, how));
}

void step_close(struct slot *slot)
{
    const struct linger reset = {.l_onoff = 1};
    if (!random_below(3) && slot->state != TCP_LISTEN)
        log_result("linger", setsockopt(slot->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset));
    log_result("close", close(slot->fd));
    *slot = (struct slot){.fd = -1};
}

/* Onto an empty slot, or over one that is in use. */
void step_duplicate(struct slot *slot)
{
    struct slot *copy = &sequence.slots[random_below(SLOTS)];
    int fd = -1;
    /* A watch would not follow the socket to Sheaf once its own descriptor is closed. */
    if (!slot->is_adopted && slot->was_watched)
        return;
    slot->was_copied = true;
    if (copy->fd >= 0)
        fd = dup2(slot->fd, copy->fd);
    else
        fd = random_below(2) ? dup(slot->fd) : fcntl(slot->fd, F_DUPFD_CLOEXEC, 0);
    log_result("dup", fd < 0 ? -1 : copy - sequence.slots);
    *copy = *slot;
    copy->fd = fd;
}

void step_name(struct slot *slot)
{
    union address name;
    socklen_t length = sizeof name;
    if (!log_result("peer", getpeername(slot->fd, &name.any, &length)))
        log_address(&name, length);
}
