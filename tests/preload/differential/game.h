/*
 * A seeded game of socket calls. It is played once on the kernel, which gives a transcript, and
 * again under `sheaf exec`, where every line must come out the same. Both ends of each connection
 * are in this process, and no move is made that would block or fill a buffer.
 */
#ifndef TESTS_PRELOAD_DIFFERENTIAL_GAME_H
#define TESTS_PRELOAD_DIFFERENTIAL_GAME_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/util.h"

#define SLOTS 8
#define MOVES 80
#define LINE_SIZE 1024

union address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

/* Kernels differ on whether a stream may change its role, so none does. Nor does one listen twice.
 */
enum role {
    ROLE_NONE,
    ROLE_LISTENER,
    ROLE_PEER,
};

/* A descriptor, and what was seen of it after the last move. */
struct slot {
    int fd; /* -1 while the slot is empty */
    int family;
    enum role *role; /* shared with its duplicates */
    bool is_stream;
    bool is_taken; /* an address has surely made it Sheaf's */
    bool was_copied;
    bool was_watched;
    bool blocks;
    short events;
    int readable;
    uint8_t state; /* TCP's */
    union address name;
    union address bound;
};

struct game {
    struct slot slots[SLOTS];
    enum role roles[MOVES]; /* by the move that made the socket */
    int move;
    struct in_addr ipv4; /* this side's own addresses */
    struct in6_addr ipv6;
    uint16_t first_port;
    uint16_t next_port;
    int epoll;
    int file;
    uint64_t dice;
    size_t sent;
    bool has_edges;        /* some watch was edge-triggered */
    unsigned shared_ports; /* how often a port was bound again */
    char line[LINE_SIZE];
};

extern struct game game;

/* From 0 to `sides` - 1. */
unsigned roll(unsigned sides);
#define ONE_OF(...) \
    ((const int[]){__VA_ARGS__})[roll((unsigned)ARRAY_LENGTH(((const int[]){__VA_ARGS__})))]

/* These add to the line. */
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);
ssize_t say_result(const char *call, ssize_t result);
void say_host(const struct in6_addr *host);
void say_address(const union address *address, socklen_t length);

static inline bool is_wildcard(const union address *address)
{
    return address->any.sa_family == AF_INET ? !address->ipv4.sin_addr.s_addr
                                             : IN6_IS_ADDR_UNSPECIFIED(&address->ipv6.sin6_addr);
}

/* Where `slot` should send: as a rule to another slot, else to a closed port. */
socklen_t choose_peer(const struct slot *slot, union address *peer);

/* Moves. Each is given a slot that is in use, but for move_open(). */
void move_open(struct slot *slot);
void move_bind(struct slot *slot);
void move_listen(struct slot *slot);
void move_connect(struct slot *slot);
void move_disconnect(struct slot *slot);
void move_accept(struct slot *slot);
void move_shutdown(struct slot *slot);
void move_close(struct slot *slot);
void move_duplicate(struct slot *slot);
void move_name(struct slot *slot);
void move_send(struct slot *slot);
void move_receive(struct slot *slot);
void move_set_option(struct slot *slot);
void move_get_option(struct slot *slot);
void move_take_error(struct slot *slot);
void move_set_blocking(struct slot *slot);
void move_select(struct slot *slot);
void move_watch(struct slot *slot);
void move_wait(struct slot *slot);

/* Fills the file that move_send() sends from. */
void prepare_payload(void);

#endif
