/* Who serves which address: the kernel, Sheaf, or on the wildcard both. */
#include <fcntl.h>
#include <sys/ioctl.h>

#include "fixture.h"

static void send_to(int fd, const char *host, uint16_t port, const char *text)
{
    const struct socket_address socket_address = address_at(host, port);
    assert_int_equal(sendto(fd, text, strlen(text), 0, &socket_address.any, socket_address.length),
                     strlen(text));
}

static struct socket_address expect_from(int fd, const char *host, const char *text)
{
    char room[32] = "";
    struct socket_address source = {.length = sizeof source.ipv6};
    assert_int_equal(recvfrom(fd, room, sizeof room, 0, &source.any, &source.length), strlen(text));
    assert_string_equal(room, text);
    assert_host(&source, host);
    return source;
}

static struct socket_address accept_from(int listener, int client)
{
    char byte = 0;
    struct socket_address peer = {.length = sizeof peer.ipv6};
    const int server = close_later(accept(listener, &peer.any, &peer.length));
    assert_int_equal(ntohs(peer.ipv4.sin_port), port_of(client));
    assert_int_equal(write(client, "x", 1), 1);
    assert_int_equal(read(server, &byte, 1), 1);
    return peer;
}

SOCKET_CASE(wildcard_listener_takes_clients_of_both_stacks_and_families)
{
    const char *const hosts[][2] = {
        {OWN, "::ffff:" OWN}, {"127.0.0.1", "::ffff:127.0.0.1"}, {OWN6, OWN6}, {"::1", "::1"}};
    const int listener = listening_on("::");
    for (size_t i = 0; i < 2 * ARRAY_LENGTH(hosts); i++) {
        const int client = connected_to(hosts[i / 2][0], port_of(listener), SOCK_STREAM);
        if (i % 2)
            assert_int_equal(await(listener, POLLIN), POLLIN);
        const struct socket_address peer = accept_from(listener, client);
        assert_host(&peer, hosts[i / 2][1]);
    }
}

SOCKET_CASE(each_family_can_have_its_own_wildcard_listener)
{
    const int ipv4 = listening_on("0.0.0.0");
    const int ipv6 = open_for("::", SOCK_STREAM);
    const struct socket_address any = address_at("::", port_of(ipv4));
    set_number(ipv6, IPPROTO_IPV6, IPV6_V6ONLY, 1);
    assert_fails(bind(ipv6, &any.any, any.length), 0);
    assert_fails(listen(ipv6, 1), 0);
    assert_fails(setsockopt(ipv6, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int)), EINVAL);
    accept_from(ipv4, connected_to(OWN, port_of(ipv4), SOCK_STREAM));
    accept_from(ipv6, connected_to(OWN6, port_of(ipv4), SOCK_STREAM));
}

SOCKET_CASE(neither_stack_starves_the_other)
{
    const int listener = listening_on("0.0.0.0");
    unsigned from_kernel = 0;
    for (int i = 0; i < 8; i++)
        connected_to(i % 2 ? OWN : "127.0.0.1", port_of(listener), SOCK_STREAM);
    poll(NULL, 0, 1);
    for (int i = 0; i < 4; i++) {
        struct socket_address peer = {.length = sizeof peer.ipv6};
        await(listener, POLLIN);
        close_later(accept(listener, &peer.any, &peer.length));
        from_kernel += peer.ipv4.sin_addr.s_addr == htonl(INADDR_LOOPBACK);
    }
    assert_int_equal(from_kernel, 2);
}

SOCKET_CASE(listener_that_is_shut_down_refuses_on_both_stacks)
{
    const int listener = listening_on("0.0.0.0");
    const uint16_t port = port_of(listener);
    assert_fails(shutdown(listener, SHUT_RDWR), 0);
    assert_fails(connect_to(open_for(OWN, SOCK_STREAM), OWN, port), ECONNREFUSED);
    assert_fails(connect_to(open_for(OWN, SOCK_STREAM), "127.0.0.1", port), ECONNREFUSED);
}

SOCKET_CASE(stream_on_the_wildcard_connects_through_either_stack_from_its_port)
{
    const int listener = listening_on("0.0.0.0");
    for (int i = 0; i < 2; i++) {
        const int client = bound_to("0.0.0.0", 0, SOCK_STREAM);
        const uint16_t port = port_of(client);
        assert_fails(connect_to(client, i ? OWN : "127.0.0.1", port_of(listener)), 0);
        assert_int_equal(port_of(client), port);
        accept_from(listener, client);
    }
}

SOCKET_CASE(socket_whose_bind_failed_is_still_the_kernels)
{
    const struct socket_address taken = address_of(listening_on(OWN));
    const int listener = listening_on("127.0.0.1");
    const int fd = open_for(OWN, SOCK_STREAM);
    assert_fails(bind(fd, &taken.any, taken.length), EADDRINUSE);
    assert_fails(connect_to(fd, "127.0.0.1", port_of(listener)), 0);
}

SOCKET_CASE(datagram_socket_talks_to_both_stacks_from_one_port)
{
    const int near = bound_to("127.0.0.1", 0, SOCK_DGRAM);
    const int far = bound_to(OWN, 0, SOCK_DGRAM);
    const int both = open_for(OWN, SOCK_DGRAM);
    send_to(both, OWN, port_of(far), "far");
    send_to(both, "127.0.0.1", port_of(near), "near");
    assert_int_equal(ntohs(expect_from(far, OWN, "far").ipv4.sin_port), port_of(both));
    assert_int_equal(ntohs(expect_from(near, "127.0.0.1", "near").ipv4.sin_port), port_of(both));
    send_to(near, "127.0.0.1", port_of(both), "one");
    expect_from(both, "127.0.0.1", "one");
    send_to(far, OWN, port_of(both), "two");
    expect_from(both, OWN, "two");
}

SOCKET_CASE(peek_shows_the_datagram_that_comes_next_from_either_stack)
{
    const int both = bound_to("0.0.0.0", 0, SOCK_DGRAM);
    const int sender = open_for(OWN, SOCK_DGRAM);
    for (int i = 0; i < 6; i++)
        send_to(sender, i % 2 ? OWN : "127.0.0.1", port_of(both), i % 2 ? "far" : "near");
    for (int i = 0; i < 6; i++) {
        char room[8];
        int length = 0;
        await(both, POLLIN);
        assert_fails(ioctl(both, FIONREAD, &length), 0);
        assert_int_equal(recv(both, room, sizeof room, MSG_PEEK), length);
        assert_int_equal(recv(both, room, sizeof room, 0), length);
    }
}

SOCKET_CASE(connected_datagram_socket_hears_only_its_peer_on_either_stack)
{
    const int near = bound_to("127.0.0.1", 0, SOCK_DGRAM);
    const int far = bound_to(OWN, 0, SOCK_DGRAM);
    const int both = bound_to("0.0.0.0", 5300, SOCK_DGRAM);
    assert_fails(connect_to(both, OWN, port_of(far)), 0);
    send_to(near, "127.0.0.1", 5300, "stranger");
    send_to(far, OWN, 5300, "far");
    expect_from(both, OWN, "far");
    assert_fails(connect_to(both, "127.0.0.1", port_of(near)), 0);
    send_to(far, OWN, 5300, "stranger");
    send_to(near, "127.0.0.1", 5300, "near");
    expect_from(both, "127.0.0.1", "near");
    assert_int_equal(write(both, "back", 4), 4);
    expect_from(near, "127.0.0.1", "back");
    assert_fails(recv(both, NULL, 0, MSG_DONTWAIT), EAGAIN);
}

SOCKET_CASE(connecting_to_port_0_tells_the_source_address)
{
    const int fd = connected_to(ABSENT, 0, SOCK_DGRAM);
    struct socket_address name = address_of(fd);
    assert_host(&name, OWN);
    assert_fails(getpeername(fd, &name.any, &name.length), ENOTCONN);
    assert_fails(write(fd, "a", 1), EDESTADDRREQ);
}

SOCKET_CASE(packet_info_lets_a_reply_come_from_the_address_that_was_asked)
{
    const int server = bound_to("0.0.0.0", 0, SOCK_DGRAM);
    const int client = bound_to(OWN, 0, SOCK_DGRAM);
    char text[2];
    struct socket_address peer;
    struct iovec piece = {text, sizeof text};
    _Alignas(struct cmsghdr) char control[64];
    struct msghdr message = {&peer, sizeof peer.ipv4, &piece, 1, control, sizeof control, 0};
    set_number(server, IPPROTO_IP, IP_PKTINFO, 1);
    send_to(client, OWN_TOO, port_of(server), "hi");
    assert_int_equal(recvmsg(server, &message, 0), 2);
    assert_int_equal(sendmsg(server, &message, 0), 2);
    expect_from(client, OWN_TOO, "hi");
}

SOCKET_CASE(broadcast_must_be_allowed)
{
    const struct socket_address everybody = address_at("10.0.0.255", 9);
    const int fd = open_for(OWN, SOCK_DGRAM);
    assert_fails(sendto(fd, "a", 1, 0, &everybody.any, everybody.length), EACCES);
    set_number(fd, SOL_SOCKET, SO_BROADCAST, 1);
    /* The link has no peer, so it holds the datagram back. */
    assert_fails(sendto(fd, "a", 1, MSG_DONTWAIT, &everybody.any, everybody.length), EAGAIN);
}

SOCKET_CASE(link_local_peer_is_reached_again_by_the_scope_that_was_reported)
{
    const int server = bound_to("::", 0, SOCK_DGRAM);
    const int client = open_for("::", SOCK_DGRAM);
    send_to(client, OWN_LINK_LOCAL, port_of(server), "hi");
    struct socket_address peer = expect_from(server, OWN_LINK_LOCAL, "hi");
    assert_int_equal(peer.ipv6.sin6_scope_id, 1000001);
    assert_fails(sendto(server, "ho", 2, 0, &peer.any, peer.length), 0);
    expect_from(client, OWN_LINK_LOCAL, "ho");
    peer.ipv6.sin6_scope_id = 1; /* the kernel's loopback, which has no such address */
    assert_fails(sendto(server, "ho", 2, 0, &peer.any, peer.length), ENETUNREACH);
}
