/*
 * Lets libc's resolver reach a name server through a link. libc opens its own sockets without our
 * entry points. So for the time of one lookup, the calling thread's resolver is pointed at a port
 * on 127.0.0.1, from which a thread passes its UDP and TCP queries on. Call these outside.
 */
#ifndef PRELOAD_NAMES_DNS_RELAY_H
#define PRELOAD_NAMES_DNS_RELAY_H

#include <pthread.h>

#include "preload/sockets/interfaces.h"

#define NAME_SERVERS_MAX 3

enum relay_socket {
    RELAY_STOP,      /* an eventfd */
    RELAY_UDP_LOCAL, /* these two share the port */
    RELAY_LISTENER,
    RELAY_UDP_SERVER,
    RELAY_TCP_LOCAL,
    RELAY_TCP_SERVER,
    RELAY_SOCKET_COUNT
};

struct dns_relay {
    struct __res_state *resolver; /* NULL unless the relay runs */
    size_t index;                 /* of the server in the resolver's list */
    union interface_address server;
    union interface_address client;
    int fds[RELAY_SOCKET_COUNT];
    pthread_t thread;
};

struct dns_relays {
    struct dns_relay each[NAME_SERVERS_MAX];
};

/* Starts one for each server that needs it. If that fails, libc tries through the kernel. */
void dns_relays_start(struct dns_relays *relays);

/* Takes a struct dns_relays, and keeps errno. It suits pthread_cleanup_push(). */
void dns_relays_stop(void *relays);

#endif
