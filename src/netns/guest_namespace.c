#include "netns/guest_namespace.h"

#include <errno.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/inet_diag.h>

#include "base/util.h"

void guest_namespace_send(int channel, int tap, const char *name)
{
    struct control_payload payload = {.descriptors = {.count = 1, .fds = {tap}}};
    struct descriptors *descriptors = &payload.descriptors;
    const int sock_diag = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (sock_diag >= 0)
        descriptors->fds[descriptors->count++] = sock_diag;
    /* Any socket of the namespace answers for its devices. */
    struct ifreq request = {0};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    if (ioctl(sock_diag, SIOCGIFTXQLEN, &request) == 0)
        payload.number = request.ifr_qlen;
    control_send_ready(channel, &payload);
    descriptors_close(descriptors);
}

int guest_namespace_receive(struct guest_namespace *namespace, int channel, const char *sender,
                            struct sheaf_error *error)
{
    struct control_payload payload;
    const int result = control_await_ready(channel, sender, &payload, error);
    if (result < 0)
        return result;
    const int *fds = payload.descriptors.fds;
    *namespace = (struct guest_namespace){
        .tap = {.fd = fds[0], .queue_length = (uint32_t)payload.number},
        .sock_diag = payload.descriptors.count > 1 ? mnl_socket_fdopen(fds[1]) : NULL,
    };
    return 0;
}

void guest_namespace_close(struct guest_namespace *namespace)
{
    if (namespace->tap.fd < 0)
        return;
    close(namespace->tap.fd);
    netlink_close(namespace->sock_diag);
}

/* ---- Its TCP sockets ---- */

#define CAPACITY_MIN 64

#define CLOSING_STATES (1U << TCP_FIN_WAIT1 | 1U << TCP_CLOSING | 1U << TCP_LAST_ACK)
#define OPEN_STATES (1U << TCP_ESTABLISHED | 1U << TCP_CLOSE_WAIT)

static uint64_t key_of(const struct tcp_socket *socket)
{
    return (uint64_t)socket->is_closing << 32 | (uint64_t)socket->local_port << 16 |
           socket->remote_port;
}

static int compare(const void *one, const void *other)
{
    return (key_of(one) > key_of(other)) - (key_of(one) < key_of(other));
}

static void add(const struct nlmsghdr *message, void *context)
{
    struct tcp_sockets *sockets = context;
    const struct inet_diag_msg *found = mnl_nlmsg_get_payload(message);
    if (sockets->count == sockets->capacity) {
        const size_t capacity = MAX(2 * sockets->capacity, CAPACITY_MIN);
        struct tcp_socket *items = reallocarray(sockets->items, capacity, sizeof *items);
        if (!items)
            return;
        sockets->items = items;
        sockets->capacity = capacity;
    }
    sockets->items[sockets->count++] = (struct tcp_socket){
        .local_port = ntohs(found->id.idiag_sport),
        .remote_port = ntohs(found->id.idiag_dport),
        .is_closing = CLOSING_STATES >> found->idiag_state & 1,
        .unacknowledged = found->idiag_wqueue,
    };
}

int tcp_sockets_read(struct tcp_sockets *sockets, const struct guest_namespace *namespace)
{
    const struct mnl_socket *sock_diag = namespace->sock_diag;
    /* Unlike SOCK_DIAG_BY_FAMILY, this gives both families in one walk of the kernel's table. */
    const struct inet_diag_req query = {.idiag_states = CLOSING_STATES | OPEN_STATES};
    struct netlink_request room;
    const struct nlmsghdr *request =
        netlink_begin(&room, TCPDIAG_GETSOCK, NLM_F_DUMP, &query, sizeof query);
    const int result = sock_diag ? netlink_transact(sock_diag, request, add, sockets) : -ENOTSUP;
    if (sockets->count)
        qsort(sockets->items, sockets->count, sizeof *sockets->items, compare);
    return result;
}

const struct tcp_socket *tcp_sockets_find(const struct tcp_sockets *sockets, uint16_t local_port,
                                          uint16_t remote_port, bool is_closing)
{
    const struct tcp_socket key = {local_port, remote_port, is_closing, 0};
    return sockets->count ? bsearch(&key, sockets->items, sockets->count, sizeof key, compare)
                          : NULL;
}
