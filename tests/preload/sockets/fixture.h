/*
 * Tests of the socket calls that the differential test cannot make. They run under `sheaf exec`, on
 * a link that has the addresses below and no peer, so both ends of a connection are in here.
 */
#ifndef TESTS_PRELOAD_SOCKETS_FIXTURE_H
#define TESTS_PRELOAD_SOCKETS_FIXTURE_H

#include <errno.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "support/check.h"

#define OWN "10.0.0.1"
#define OWN_TOO "10.0.0.3"
#define OWN6 "fd00::1"
#define OWN_LINK_LOCAL "fe80::1"
#define ABSENT "10.0.0.2"

#define SOCKET_CASE(name)                                          \
    static void name(void **state __attribute__((unused)));        \
    __attribute__((constructor)) static void register_##name(void) \
    {                                                              \
        register_case(#name, name);                                \
    }                                                              \
    static void name(void **state __attribute__((unused)))

#define assert_fails(call, error) assert_int_equal((call) < 0 ? errno : 0, error)

struct socket_address {
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
    };
    socklen_t length;
};

struct pair {
    int client;
    int server;
};

void register_case(const char *name, void (*test)(void **state));

/* Has the descriptor closed at the end of the test. */
int close_later(int fd);

struct socket_address address_at(const char *host, uint16_t port);
struct socket_address address_of(int fd);
uint16_t port_of(int fd);
void assert_host(const struct socket_address *socket_address, const char *host);

int open_for(const char *host, int type);
int bound_to(const char *host, uint16_t port, int type);
int listening_on(const char *host);
int connect_to(int fd, const char *host, uint16_t port);
int connected_to(const char *host, uint16_t port, int type);
struct pair connected_pair(void);

void set_number(int fd, int level, int name, int value);
int get_number(int fd, int level, int name);

/* Waits for one of the events, and returns those that hold. */
short await(int fd, short events);

#endif
