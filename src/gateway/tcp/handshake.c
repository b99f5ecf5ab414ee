/*
 * Shortens the handshake with a server on this machine, where waking the two programs costs more
 * than all else that a short connection does.
 *
 * Such a server's kernel answers inside connect(), so the guest's SYN is answered in the same poll.
 * And if the guest's previous connection went to the same server and sent a request at once, the
 * handshake's last ACK is left for this one's request to carry. The server then wakes once for
 * both.
 *
 * Only the guest's latest connection waits so, which keeps the order in which a server accepts.
 */
#include <netinet/tcp.h>
#include <poll.h>

#include "gateway/tcp/relay.h"

#define PROMPT_TIME (250 * MICROSECOND) /* from the SYN to the request */
#define ACK_DELAY_MAX MILLISECOND

/* Turning the option on also sends an ACK that is due. */
static void set_quick_ack(int fd, bool on)
{
    host_socket_set(fd, IPPROTO_TCP, TCP_QUICKACK, on);
}

/* Left off, the option would delay the ACK of the server's first write, and Nagle its second. */
void handshake_finish(struct relays *relays)
{
    struct handshake *handshake = &relays->handshake;
    if (handshake->delays_ack)
        set_quick_ack(handshake->relay->fd, true);
    handshake->relay = NULL;
    handshake->delays_ack = false;
    guest_disarm(relays->guest, &handshake->timer);
}

void handshake_timed_out(struct timer *timer)
{
    handshake_finish(CONTAINER_OF(timer, struct relays, handshake.timer));
}

void handshake_begin(struct relay *relay)
{
    struct handshake *handshake = &relay->relays->handshake;
    const struct sheaf_endpoint *server = &relay->flow.peer;
    handshake_finish(relay->relays);
    handshake->relay = relay;
    handshake->began_at = loop_now(relay->relays->guest->loop);
    handshake->delays_ack = handshake->server.port == server->port &&
                            address_equal(&handshake->server.address, &server->address);
    handshake->server = (struct sheaf_endpoint){0};
    if (handshake->delays_ack)
        set_quick_ack(relay->fd, false);
}

bool handshake_is_answered(struct relay *relay)
{
    struct relays *relays = relay->relays;
    struct pollfd host = {.fd = relay->fd, .events = POLLOUT};
    if (poll(&host, 1, 0) <= 0 || host.revents != POLLOUT) {
        handshake_finish(relays);
        return false;
    }
    if (relays->handshake.delays_ack)
        guest_arm(relays->guest, &relays->handshake.timer, ACK_DELAY_MAX);
    return true;
}

void handshake_note_request(struct relay *relay)
{
    struct relays *relays = relay->relays;
    if (relays->handshake.relay != relay)
        return;
    if (loop_now(relays->guest->loop) < relays->handshake.began_at + PROMPT_TIME)
        relays->handshake.server = relay->flow.peer;
    handshake_finish(relays);
}
