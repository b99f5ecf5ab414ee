#include "fixture.h"

#include <arpa/inet.h>

#define CASES_MAX 64
#define KEPT_MAX 64
#define TIMEOUT_MILLISECONDS 60000

static struct CMUnitTest cases[CASES_MAX];
static size_t case_count;
static int kept[KEPT_MAX];
static size_t kept_count;

static int close_kept(void **state)
{
    (void)state;
    while (kept_count)
        close(kept[--kept_count]);
    return 0;
}

void register_case(const char *name, void (*test)(void **state))
{
    cases[case_count++] = (struct CMUnitTest){name, test, NULL, close_kept, NULL};
}

int close_later(int fd)
{
    assert_in_range(fd, 0, INT32_MAX);
    assert_in_range(kept_count, 0, KEPT_MAX - 1);
    return kept[kept_count++] = fd;
}

struct socket_address address_at(const char *host, uint16_t port)
{
    struct socket_address socket_address = {
        .ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)},
        .length = sizeof socket_address.ipv6};
    if (inet_pton(AF_INET6, host, &socket_address.ipv6.sin6_addr) == 1)
        return socket_address;
    socket_address =
        (struct socket_address){.ipv4 = {.sin_family = AF_INET, .sin_port = htons(port)},
                                .length = sizeof socket_address.ipv4};
    assert_int_equal(inet_pton(AF_INET, host, &socket_address.ipv4.sin_addr), 1);
    return socket_address;
}

struct socket_address address_of(int fd)
{
    struct socket_address socket_address = {.length = sizeof socket_address.ipv6};
    assert_int_equal(getsockname(fd, &socket_address.any, &socket_address.length), 0);
    return socket_address;
}

uint16_t port_of(int fd)
{
    return ntohs(address_of(fd).ipv4.sin_port);
}

void assert_host(const struct socket_address *socket_address, const char *host)
{
    char text[INET6_ADDRSTRLEN];
    const int family = socket_address->any.sa_family;
    const void *address = family == AF_INET ? (const void *)&socket_address->ipv4.sin_addr
                                            : &socket_address->ipv6.sin6_addr;
    assert_string_equal(inet_ntop(family, address, text, sizeof text), host);
}

int open_for(const char *host, int type)
{
    return close_later(socket(address_at(host, 0).any.sa_family, type, 0));
}

int bound_to(const char *host, uint16_t port, int type)
{
    const struct socket_address socket_address = address_at(host, port);
    const int fd = open_for(host, type);
    assert_fails(bind(fd, &socket_address.any, socket_address.length), 0);
    return fd;
}

int listening_on(const char *host)
{
    const int fd = bound_to(host, 0, SOCK_STREAM);
    assert_fails(listen(fd, 16), 0);
    return fd;
}

int connect_to(int fd, const char *host, uint16_t port)
{
    const struct socket_address socket_address = address_at(host, port);
    return connect(fd, &socket_address.any, socket_address.length);
}

int connected_to(const char *host, uint16_t port, int type)
{
    const int fd = open_for(host, type);
    assert_fails(connect_to(fd, host, port), 0);
    return fd;
}

struct pair connected_pair(void)
{
    const int listener = listening_on(OWN);
    const int client = connected_to(OWN, port_of(listener), SOCK_STREAM);
    return (struct pair){client, close_later(accept(listener, NULL, NULL))};
}

void set_number(int fd, int level, int name, int value)
{
    assert_fails(setsockopt(fd, level, name, &value, sizeof value), 0);
}

int get_number(int fd, int level, int name)
{
    int value = -1;
    assert_fails(getsockopt(fd, level, name, &value, &(socklen_t){sizeof value}), 0);
    return value;
}

short await(int fd, short events)
{
    struct pollfd watch = {fd, events, 0};
    assert_int_equal(poll(&watch, 1, TIMEOUT_MILLISECONDS), 1);
    return watch.revents;
}

/* The arguments name cases to leave out. */
int main(int count, char **words)
{
    size_t kept = 0;
    for (size_t i = 0; i < case_count; i++) {
        bool is_named = false;
        for (int j = 1; j < count; j++)
            is_named |= strcmp(words[j], cases[i].name) == 0;
        if (!is_named)
            cases[kept++] = cases[i];
    }
    return _cmocka_run_group_tests("sockets", cases, kept, NULL, NULL);
}
