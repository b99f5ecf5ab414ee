/*
 * Defines the messages between a running Sheaf and `sheaf stat`. The server sends a hello, and then
 * answers each request with one message of bounded size, so it keeps no state for a reader.
 */
#ifndef STAT_PROTOCOL_H
#define STAT_PROTOCOL_H

#include <sheaf/core.h>

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "api/link_types.h"

/* The socket's abstract name starts with this, with the process id. Random digits follow. */
#define STAT_NAME_START "sheaf-stat/%ld/"

#define STAT_VERSION 1 /* raise it with any change below */
#define STAT_READERS_MAX 16
#define STAT_COUNTERS_MAX 256
#define STAT_LINKS_AT_ONCE 64
#define STAT_CONNECTIONS_AT_ONCE 256

enum stat_status {
    STAT_ACCEPTED,
    STAT_FULL,
    STAT_USER_AMBIGUOUS, /* the server cannot tell its own user from others */
};

struct stat_hello {
    uint32_t version;
    uint32_t status; /* enum stat_status */
};

enum stat_subject {
    STAT_TOTALS,
    STAT_LINKS,
    STAT_CONNECTIONS,
};

/* Zeros in a request mean the start of a list, and in an answer its end. */
struct stat_cursor {
    uint32_t stack; /* the least number of a stack that is left */
    uint32_t position;
};

struct stat_request {
    uint32_t subject; /* enum stat_subject */
    struct stat_cursor from;
};

struct stat_counter {
    char name[40];
    uint64_t value;
};

/* Since the start, over all stacks, including those that have gone. */
struct stat_totals {
    uint64_t time; /* sheaf_now() */
    uint64_t connections;
    struct sheaf_stats stats;
    struct stat_counter counters[STAT_COUNTERS_MAX]; /* those past the last have no name */
};

struct stat_link {
    uint32_t stack;
    uint32_t index;
    uint32_t mtu;
    uint32_t up;
    struct link_traffic received;
    struct link_traffic sent;
    struct link_usage usage;
    uint32_t queued; /* frames */
    char name[LINK_NAME_SIZE];
};

struct stat_connection {
    uint32_t stack;
    char state[16];
    struct sheaf_endpoint local;
    struct sheaf_endpoint remote;
    uint32_t send_window;
    uint32_t receive_window;
    uint32_t congestion_window;
    uint64_t round_trip;
    uint64_t bytes_acknowledged;
    uint64_t bytes_received;
    uint64_t retransmits;
};

/* It is sent as far as it is filled. */
struct stat_answer {
    struct stat_cursor next;
    union {
        struct stat_totals totals;
        struct stat_link links[STAT_LINKS_AT_ONCE];
        struct stat_connection connections[STAT_CONNECTIONS_AT_ONCE];
    };
};

#define STAT_ANSWER_HEAD offsetof(struct stat_answer, totals)

/* Returns the length of the address. */
static inline socklen_t stat_address(struct sockaddr_un *address, long pid, uint64_t key)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    const int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                                STAT_NAME_START "%016llx", pid, (unsigned long long)key);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

#endif
