/* TCP's part of stack/proxy.h, whose calls these are named after. */
#ifndef TCP_PROXY_H
#define TCP_PROXY_H

#include "sockbuf/socket.h"

/* An event beside SHEAF_READABLE: the peer has sent a keep-alive, which was not answered. */
#define SOCKET_KEEPALIVE 0x80U

struct syn_marks {
    uint8_t hop_limit;
    uint8_t traffic_class;
};

/* intercept.c */
struct syn_marks tcp_syn_marks(const struct sheaf_socket *socket);
void tcp_turn_down_as(struct sheaf_socket *socket, int error, const struct ip_address *reporter);
void tcp_defer_keepalives(struct sheaf_socket *socket);
void tcp_answer_keepalive(struct sheaf_socket *socket);

/* window.c */
void tcp_pause_window(struct sheaf_socket *socket, bool paused);
void tcp_drop_unacknowledged(struct sheaf_socket *socket);

#endif
