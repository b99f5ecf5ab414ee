#include "preload/names/dns_relay.h"

#include <poll.h>
#include <resolv.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "preload/fd/log.h"
#include "preload/launch/settings.h"
#include "preload/sockets/address.h"
#include "preload/thread/entry.h"

#define OWN_SOCKET (SOCK_CLOEXEC | SOCK_NONBLOCK)
#define MESSAGE_MAX UINT16_MAX
#define PORT_TRIES 8

_Static_assert(NAME_SERVERS_MAX == MAXNS, "each of libc's servers can have a relay");

static void close_at(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static int connect_to_server(const struct dns_relay *relay, int type)
{
    int fd = socket(relay->server.any.sa_family, type | OWN_SOCKET, 0);
    if (fd >= 0 && connect(fd, &relay->server.any, sizeof relay->server) < 0 &&
        errno != EINPROGRESS)
        close_at(&fd);
    return fd;
}

/* Any local process can reach the port, but only the socket that libc is using now is served. */
static bool is_libcs(const union interface_address *client, const volatile int *libcs_fd)
{
    union interface_address name = {0};
    return REAL(getsockname)(*libcs_fd, &name.any, &(socklen_t){sizeof name}) == 0 &&
           name.ipv4.sin_port == client->ipv4.sin_port &&
           name.ipv4.sin_addr.s_addr == client->ipv4.sin_addr.s_addr;
}

static void reply(const struct dns_relay *relay, const void *message, size_t length)
{
    sendto(relay->fds[RELAY_UDP_LOCAL], message, length, 0, &relay->client.any,
           sizeof relay->client.ipv4);
}

/* At a reply that is too short, libc goes on to its next server without waiting. */
static void pass_error(const struct dns_relay *relay)
{
    if (errno != EAGAIN)
        reply(relay, "", 1);
}

static void pass_query(struct dns_relay *relay, uint8_t *message)
{
    union interface_address client = {0};
    const ssize_t length = recvfrom(relay->fds[RELAY_UDP_LOCAL], message, MESSAGE_MAX, 0,
                                    &client.any, &(socklen_t){sizeof client});
    if (length < 0 || !is_libcs(&client, &relay->resolver->_u._ext.nssocks[relay->index]))
        return;
    relay->client = client;
    if (relay->fds[RELAY_UDP_SERVER] < 0)
        relay->fds[RELAY_UDP_SERVER] = connect_to_server(relay, SOCK_DGRAM);
    if (send(relay->fds[RELAY_UDP_SERVER], message, (size_t)length, 0) < 0)
        pass_error(relay);
}

static void pass_reply(const struct dns_relay *relay, uint8_t *message)
{
    const ssize_t length = recv(relay->fds[RELAY_UDP_SERVER], message, MESSAGE_MAX, 0);
    if (length < 0)
        pass_error(relay);
    else
        reply(relay, message, (size_t)length);
}

static void end_stream(struct dns_relay *relay)
{
    close_at(&relay->fds[RELAY_TCP_LOCAL]);
    close_at(&relay->fds[RELAY_TCP_SERVER]);
}

static void accept_stream(struct dns_relay *relay)
{
    union interface_address client = {0};
    int fd =
        accept4(relay->fds[RELAY_LISTENER], &client.any, &(socklen_t){sizeof client}, OWN_SOCKET);
    if (fd < 0 || !is_libcs(&client, &relay->resolver->_vcsock)) {
        close_at(&fd);
        return;
    }
    end_stream(relay);
    relay->fds[RELAY_TCP_LOCAL] = fd;
    relay->fds[RELAY_TCP_SERVER] = connect_to_server(relay, SOCK_STREAM);
}

static void pass_stream(struct dns_relay *relay, int from, int to, uint8_t *data)
{
    struct pollfd fds[] = {{to, POLLOUT, 0}, {relay->fds[RELAY_STOP], POLLIN, 0}};
    const ssize_t length = recv(from, data, MESSAGE_MAX, 0);
    if (length < 0 && errno == EAGAIN)
        return;
    ssize_t done = 0;
    while (to >= 0 && done < length && poll(fds, ARRAY_LENGTH(fds), -1) > 0 && !fds[1].revents) {
        const ssize_t sent = send(to, data + done, (size_t)(length - done), MSG_NOSIGNAL);
        if (sent < 0 && errno != EAGAIN)
            break;
        done += MAX(sent, 0);
    }
    if (length <= 0 || done < length)
        end_stream(relay);
}

static void *run(void *context)
{
    struct dns_relay *relay = context;
    uint8_t data[MESSAGE_MAX];
    for (;;) {
        struct pollfd fds[RELAY_SOCKET_COUNT];
        for (size_t i = 0; i < RELAY_SOCKET_COUNT; i++)
            fds[i] = (struct pollfd){relay->fds[i], POLLIN, 0};
        if ((poll(fds, RELAY_SOCKET_COUNT, -1) < 0 && errno != EINTR) || fds[RELAY_STOP].revents)
            return NULL;
        if (fds[RELAY_UDP_LOCAL].revents)
            pass_query(relay, data);
        else if (fds[RELAY_UDP_SERVER].revents)
            pass_reply(relay, data);
        else if (fds[RELAY_TCP_LOCAL].revents)
            pass_stream(relay, fds[RELAY_TCP_LOCAL].fd, fds[RELAY_TCP_SERVER].fd, data);
        else if (fds[RELAY_TCP_SERVER].revents)
            pass_stream(relay, fds[RELAY_TCP_SERVER].fd, fds[RELAY_TCP_LOCAL].fd, data);
        else if (fds[RELAY_LISTENER].revents)
            accept_stream(relay);
    }
}

/* Finds a port that is free for both protocols. */
static bool open_port(struct dns_relay *relay, union interface_address *name)
{
    int *const udp = &relay->fds[RELAY_UDP_LOCAL];
    int *const tcp = &relay->fds[RELAY_LISTENER];
    for (int i = 0; i < PORT_TRIES; i++) {
        close_at(udp);
        close_at(tcp);
        name->ipv4 = (struct sockaddr_in){AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        socklen_t length = sizeof name->ipv4;
        if ((*tcp = socket(AF_INET, SOCK_STREAM | OWN_SOCKET, 0)) >= 0 &&
            (*udp = socket(AF_INET, SOCK_DGRAM | OWN_SOCKET, 0)) >= 0 &&
            bind(*tcp, &name->any, length) == 0 && listen(*tcp, SOMAXCONN) == 0 &&
            getsockname(*tcp, &name->any, &length) == 0 && bind(*udp, &name->any, length) == 0)
            return true;
    }
    return false;
}

static bool is_loopback_up(int fd)
{
    struct ifreq request = {.ifr_name = "lo"};
    return REAL(ioctl)(fd, SIOCGIFFLAGS, &request) == 0 && (request.ifr_flags & IFF_UP);
}

/* A server beyond a link's gw= is left to the kernel if that has a route. */
static bool needs_link(const union interface_address *server)
{
    struct sheaf_endpoint endpoint;
    if (address_import(&server->any, sizeof *server, &endpoint) < 0 ||
        !address_is_routed(&endpoint))
        return false;
    const struct ip_address ip = address_to_ip(&endpoint.address);
    return settings_have_neighbour(&ip) || !kernel_has_route(&server->any, sizeof *server);
}

static void close_all(struct dns_relay *relay)
{
    for (size_t i = 0; i < RELAY_SOCKET_COUNT; i++)
        close_at(&relay->fds[i]);
}

/* glibc keeps an IPv6 server in a second list, and leaves its place in the first empty. */
static void start(struct dns_relay *relay, struct __res_state *resolver, size_t index)
{
    union interface_address local;
    *relay = (struct dns_relay){.index = index, .server.ipv4 = resolver->nsaddr_list[index]};
    if (!relay->server.any.sa_family && resolver->_u._ext.nsaddrs[index])
        relay->server.ipv6 = *resolver->_u._ext.nsaddrs[index];
    if (!needs_link(&relay->server))
        return;
    memset(relay->fds, -1, sizeof relay->fds);
    relay->resolver = resolver;
    relay->fds[RELAY_STOP] = eventfd(0, EFD_CLOEXEC);
    sigset_t saved;
    thread_block_signals(&saved);
    const bool runs = relay->fds[RELAY_STOP] >= 0 && open_port(relay, &local) &&
                      is_loopback_up(relay->fds[RELAY_LISTENER]) &&
                      pthread_create(&relay->thread, NULL, run, relay) == 0;
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    if (runs) {
        resolver->nsaddr_list[index] = local.ipv4;
        return;
    }
    close_all(relay);
    relay->resolver = NULL;
    log_error(0, "cannot reach a name server on a link, which takes a thread and a port on "
                 "127.0.0.1; check that 'lo' is up, and 'ulimit -a'");
}

void dns_relays_start(struct dns_relays *relays)
{
    const int saved = errno;
    int cancel_state = 0;
    *relays = (struct dns_relays){0};
    if (!settings_get()->spec_count || preload_is_inside())
        return;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    if ((_res.options & RES_INIT) || res_init() == 0) {
        for (size_t i = 0; i < MAXNS && (int)i < _res.nscount; i++)
            start(&relays->each[i], &_res, i);
    }
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved;
}

static void stop(struct dns_relay *relay)
{
    const bool is_ipv4 = relay->server.any.sa_family == AF_INET;
    struct sockaddr_in6 *const second = relay->resolver->_u._ext.nsaddrs[relay->index];
    eventfd_write(relay->fds[RELAY_STOP], 1);
    pthread_join(relay->thread, NULL);
    close_all(relay);
    relay->resolver->nsaddr_list[relay->index] =
        is_ipv4 ? relay->server.ipv4 : (struct sockaddr_in){0};
    if (!is_ipv4 && second)
        *second = relay->server.ipv6;
}

void dns_relays_stop(void *relays)
{
    const int saved = errno;
    int cancel_state = 0;
    struct dns_relay *const each = ((struct dns_relays *)relays)->each;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    for (size_t i = 0; i < MAXNS; i++) {
        if (each[i].resolver)
            stop(&each[i]);
    }
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved;
}
