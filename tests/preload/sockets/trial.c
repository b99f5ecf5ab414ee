#include "trial.h"

#include <arpa/inet.h>

#define TRIALS_MAX 64
#define KEPT_MAX 64
#define PATIENCE_MILLISECONDS 60000

static struct CMUnitTest trials[TRIALS_MAX];
static size_t trial_count;
static int kept[KEPT_MAX];
static size_t kept_count;

static int close_kept(void **state)
{
    (void)state;
    while (kept_count)
        close(kept[--kept_count]);
    return 0;
}

void trial_register(const char *name, void (*test)(void **state))
{
    trials[trial_count++] = (struct CMUnitTest){name, test, NULL, close_kept, NULL};
}

int keep(int fd)
{
    assert_in_range(fd, 0, INT32_MAX);
    assert_in_range(kept_count, 0, KEPT_MAX - 1);
    return kept[kept_count++] = fd;
}

struct place place_at(const char *host, uint16_t port)
{
    struct place place = {.ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)},
                          .length = sizeof place.ipv6};
    if (inet_pton(AF_INET6, host, &place.ipv6.sin6_addr) == 1)
        return place;
    place = (struct place){.ipv4 = {.sin_family = AF_INET, .sin_port = htons(port)},
                           .length = sizeof place.ipv4};
    assert_int_equal(inet_pton(AF_INET, host, &place.ipv4.sin_addr), 1);
    return place;
}

struct place place_of(int fd)
{
    struct place place = {.length = sizeof place.ipv6};
    assert_int_equal(getsockname(fd, &place.any, &place.length), 0);
    return place;
}

uint16_t port_of(int fd)
{
    return ntohs(place_of(fd).ipv4.sin_port);
}

void assert_host(const struct place *place, const char *host)
{
    char text[INET6_ADDRSTRLEN];
    const int family = place->any.sa_family;
    const void *address =
        family == AF_INET ? (const void *)&place->ipv4.sin_addr : &place->ipv6.sin6_addr;
    assert_string_equal(inet_ntop(family, address, text, sizeof text), host);
}

int open_for(const char *host, int type)
{
    return keep(socket(place_at(host, 0).any.sa_family, type, 0));
}

int bound_to(const char *host, uint16_t port, int type)
{
    const struct place place = place_at(host, port);
    const int fd = open_for(host, type);
    assert_fails(bind(fd, &place.any, place.length), 0);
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
    const struct place place = place_at(host, port);
    return connect(fd, &place.any, place.length);
}

int connected_to(const char *host, uint16_t port, int type)
{
    const int fd = open_for(host, type);
    assert_fails(connect_to(fd, host, port), 0);
    return fd;
}

struct pair pair_up(void)
{
    const int listener = listening_on(OWN);
    const int client = connected_to(OWN, port_of(listener), SOCK_STREAM);
    return (struct pair){client, keep(accept(listener, NULL, NULL))};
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
    assert_int_equal(poll(&watch, 1, PATIENCE_MILLISECONDS), 1);
    return watch.revents;
}

int main(void)
{
    return _cmocka_run_group_tests("sockets", trials, trial_count, NULL, NULL);
}
