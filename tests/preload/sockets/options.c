/* Options that change what the stack does, glibc's other entry points, and what is refused. */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/net_tstamp.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include "fixture.h"

ssize_t __read_chk(int fd, void *data, size_t length, size_t room);               /* NOLINT */
ssize_t __recv_chk(int fd, void *data, size_t length, size_t room, int flags);    /* NOLINT */
ssize_t __recvfrom_chk(int fd, void *data, size_t length, size_t room, int flags, /* NOLINT */
                       struct sockaddr *address, socklen_t *address_length);

static char room[MIB];

static struct tcp_info info_of(int fd)
{
    struct tcp_info info;
    assert_fails(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}), 0);
    return info;
}

static void assert_congestion(int fd, const char *expected)
{
    char name[16];
    assert_fails(getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, &(socklen_t){sizeof name}), 0);
    assert_string_equal(name, expected);
}

SOCKET_CASE(fortified_and_wide_entry_points_reach_sheaf)
{
    const struct pair pair = connected_pair();
    assert_int_equal(write(pair.client, "abc", 3), 3);
    assert_int_equal(__read_chk(pair.server, room, 1, 1), 1);
    assert_int_equal(__recv_chk(pair.server, room + 1, 1, 1, 0), 1);
    assert_int_equal(__recvfrom_chk(pair.server, room + 2, 1, 1, 0, NULL, NULL), 1);
    assert_memory_equal(room, "abc", 3);
    const int copy = close_later(fcntl64(pair.server, F_DUPFD, 0));
    assert_fails(fcntl64(copy, F_SETFL, O_NONBLOCK), 0);
    assert_fails(read(pair.server, room, 1), EAGAIN);
}

SOCKET_CASE(congestion_control_is_chosen_by_name_and_inherited)
{
    const int listener = listening_on(OWN);
    assert_fails(setsockopt(listener, IPPROTO_TCP, TCP_CONGESTION, "vegas", 5), ENOENT);
    assert_fails(setsockopt(listener, IPPROTO_TCP, TCP_CONGESTION, "bbr", 3), 0);
    assert_congestion(connected_to(OWN, port_of(listener), SOCK_STREAM), "cubic");
    assert_congestion(close_later(accept(listener, NULL, NULL)), "bbr");
}

SOCKET_CASE(sizes_that_were_set_before_connecting_hold)
{
    const int listener = listening_on(OWN);
    const int fd = open_for(OWN, SOCK_STREAM);
    int queued = 0;
    set_number(fd, IPPROTO_TCP, TCP_MAXSEG, 1000);
    set_number(fd, SOL_SOCKET, SO_SNDBUF, 5000);
    set_number(fd, SOL_SOCKET, SO_RCVBUF, 6000);
    assert_fails(connect_to(fd, OWN, port_of(listener)), 0);
    assert_int_equal(get_number(fd, IPPROTO_TCP, TCP_MAXSEG), 988);
    assert_int_equal(get_number(fd, SOL_SOCKET, SO_SNDBUF), 10000);
    assert_int_equal(info_of(fd).tcpi_rcv_space, 12000);
    assert_int_equal(info_of(fd).tcpi_snd_cwnd, 10);
    assert_int_equal(info_of(fd).tcpi_pmtu, get_number(fd, IPPROTO_IP, IP_MTU));
    assert_in_range(send(fd, room, sizeof room, MSG_DONTWAIT), 10000, sizeof room - 1);
    assert_fails(ioctl(fd, SIOCOUTQ, &queued), 0);
    assert_in_range(queued, 0, 10000);
}

SOCKET_CASE(user_timeout_ends_a_connect)
{
    const int fd = open_for(ABSENT, SOCK_STREAM);
    set_number(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 20);
    assert_fails(connect_to(fd, ABSENT, 80), ETIMEDOUT);
}

/* A cork comes off by itself, so a stalled machine may miss it; but not on every try. */
static bool is_held(const struct pair *pair, int flags)
{
    int unsent = 0;
    for (int tries = 0; tries < 20 && !unsent; tries++) {
        assert_int_equal(send(pair->client, "ab", 2, flags), 2);
        assert_fails(ioctl(pair->client, SIOCOUTQNSD, &unsent), 0);
        assert_int_equal(recv(pair->server, room, 2, MSG_WAITALL), 2);
    }
    return unsent == 2;
}

SOCKET_CASE(cork_and_more_hold_a_short_write_for_a_while)
{
    const struct pair pair = connected_pair();
    int unsent = -1;
    set_number(pair.client, IPPROTO_TCP, TCP_NODELAY, 1);
    assert_true(is_held(&pair, MSG_MORE));
    assert_false(is_held(&pair, 0));
    set_number(pair.client, IPPROTO_TCP, TCP_CORK, 1);
    assert_true(is_held(&pair, 0));
    assert_int_equal(write(pair.client, "ab", 2), 2);
    set_number(pair.client, IPPROTO_TCP, TCP_CORK, 0);
    assert_fails(ioctl(pair.client, SIOCOUTQNSD, &unsent), 0);
    assert_int_equal(unsent, 0);
}

SOCKET_CASE(bad_arguments_get_linuxs_errors)
{
    const struct pair pair = connected_pair();
    void *volatile nowhere = NULL;
    assert_fails(write(pair.client, nowhere, 1), EFAULT);
    assert_fails(read(pair.client, nowhere, 1), EFAULT);
    assert_fails(recvmsg(pair.client, nowhere, 0), EFAULT);
    assert_fails(sendmsg(pair.client, &(struct msghdr){.msg_iovlen = 1025}, 0), EMSGSIZE);
    assert_fails(ioctl(pair.client, FIONREAD, nowhere), EFAULT);
    assert_fails(accept4(listening_on(OWN), NULL, NULL, 1), EINVAL);
    assert_fails(write(connected_to(OWN, 9, SOCK_DGRAM), room, 65508), EMSGSIZE);
}

/* The system test that runs this looks for each reason on stderr. */
SOCKET_CASE(what_cannot_work_is_refused)
{
    const struct pair pair = connected_pair();
    const int stamps = SOF_TIMESTAMPING_TX_ACK;
    set_number(pair.client, IPPROTO_TCP, TCP_SAVE_SYN, 0);
    assert_fails(setsockopt(pair.client, IPPROTO_TCP, TCP_SAVE_SYN, &(int){9}, sizeof(int)),
                 EINVAL);
    assert_fails(setsockopt(pair.client, IPPROTO_TCP, TCP_SAVE_SYN, &(int){1}, sizeof(int)),
                 ENOPROTOOPT);
    assert_fails(setsockopt(pair.client, SOL_SOCKET, SO_TIMESTAMPING, &stamps, sizeof stamps),
                 EOPNOTSUPP);
    assert_fails(setsockopt(bound_to(OWN6, 0, SOCK_DGRAM), IPPROTO_IPV6, IPV6_UNICAST_HOPS,
                            &(int){0}, sizeof(int)),
                 EINVAL);
    assert_fails(connect_to(bound_to(OWN, 0, SOCK_STREAM), "127.0.0.1", 80), ENETUNREACH);
}

SOCKET_CASE(socket_with_an_option_that_sheaf_lacks_stays_off_the_links)
{
    struct sock_filter pass = BPF_STMT(BPF_RET | BPF_K, UINT32_MAX);
    const struct sock_fprog filter = {1, &pass};
    const int fd = open_for(OWN, SOCK_STREAM);
    assert_fails(setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter), 0);
    assert_fails(connect_to(close_later(dup(fd)), OWN, 80), ENOPROTOOPT);
    assert_fails(listen(fd, 1), 0);
    connected_to("127.0.0.1", port_of(fd), SOCK_STREAM);
    assert_fails(connect_to(open_for(OWN, SOCK_STREAM), OWN, port_of(fd)), ECONNREFUSED);
}
