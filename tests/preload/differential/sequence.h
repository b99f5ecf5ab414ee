/*
 * Runs a seeded random sequence of socket calls once on the kernel, which gives a transcript, and
 * again under `sheaf exec`, where every line must come out the same. Both ends of each connection
 * are in this process, and no step is taken that would block or fill a buffer.
 */
#ifndef TESTS_PRELOAD_DIFFERENTIAL_SEQUENCE_H
#define TESTS_PRELOAD_DIFFERENTIAL_SEQUENCE_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/util.h"

#define SLOTS 8
#define STEPS 80
#define LINE_SIZE 1024

union address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

/* Kernels differ on whether a TCP socket may change its role, so none does, or listens twice. */
enum role {
    ROLE_NONE,
    ROLE_LISTENER,
    ROLE_PEER,
};

/* A descriptor, and what was seen of it after the last step. */
struct slot {
    int fd; /* -1 while the slot is empty */
    int family;
    enum role *role; /* shared with its duplicates */
    bool is_stream;
    bool is_adopted; /* an address has surely made it Sheaf's */
    bool was_copied;
    bool was_watched;
    bool blocks;
    short events;
    int readable;
    uint8_t state; /* TCP's */
    union address name;
    union address bound;
};

struct sequence {
    struct slot slots[SLOTS];
    enum role roles[STEPS]; /* by the step that made the socket */
    int step;
    struct in_addr ipv4; /* this side's own addresses */
    struct in6_addr ipv6;
    uint16_t first_port;
    uint16_t next_port;
    int epoll;
    int file;
    uint64_t random_state;
    size_t sent;
    bool has_edges;        /* some watch was edge-triggered */
    bool is_unusual;       /* it has urgent data and rare options, so no receive may block */
    unsigned shared_ports; /* how often a port was bound again */
    char line[LINE_SIZE];
};

extern struct sequence sequence;

/* From 0 to `limit` - 1. */
unsigned random_below(unsigned limit);
#define ONE_OF(...) \
    ((const int[]){__VA_ARGS__})[random_below((unsigned)ARRAY_LENGTH(((const int[]){__VA_ARGS__})))]

/* These add to the line. */
__attribute__((format(printf, 1, 2))) void log_text(const char *format, ...);
ssize_t log_result(const char *call, ssize_t result);
void log_host(const struct in6_addr *host);
void log_address(const union address *address, socklen_t length);

static inline bool is_wildcard(const union address *address)
{
    return address->any.sa_family == AF_INET ? !address->ipv4.sin_addr.s_addr
                                             : IN6_IS_ADDR_UNSPECIFIED(&address->ipv6.sin6_addr);
}

/* Where `slot` should send: as a rule to another slot, else to a closed port. */
socklen_t choose_peer(const struct slot *slot, union address *peer);

/* Each step is given a slot that is in use, except step_open(). */
void step_open(struct slot *slot);
void step_bind(struct slot *slot);
void step_listen(struct slot *slot);
void step_connect(struct slot *slot);
void step_disconnect(struct slot *slot);
void step_accept(struct slot *slot);
void step_shutdown(struct slot *slot);
void step_close(struct slot *slot);
void step_duplicate(struct slot *slot);
void step_name(struct slot *slot);
void step_send(struct slot *slot);
void step_receive(struct slot *slot);
void step_set_option(struct slot *slot);
void step_get_option(struct slot *slot);
void step_take_error(struct slot *slot);
void step_set_blocking(struct slot *slot);
void step_select(struct slot *slot);
void step_watch(struct slot *slot);
void step_wait(struct slot *slot);

/* Fills the file that step_send() sends from. */
void prepare_payload(void);

#endif
