#include "netns/tcp_sockets.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#include <linux/inet_diag.h>

#include "base/util.h"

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

int tcp_sockets_read(struct tcp_sockets *sockets, const struct mnl_socket *sock_diag)
{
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

void tcp_sockets_free(struct tcp_sockets *sockets)
{
    free(sockets->items);
}
