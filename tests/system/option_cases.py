"""Socket options in use, with both ends in this process.

    option_cases.py IPV4 IPV6 [shared]

The same cases must pass on the kernel and under `sheaf exec`. With `shared`, another
process holds the sockets too.
"""

import contextlib
import errno
import fcntl
import os
import select
import signal
import socket
import struct
import sys
import termios
import threading
import time
from pathlib import Path
from socket import (
    IPPROTO_IP,
    IPPROTO_IPV6,
    IPPROTO_TCP,
    IPPROTO_UDP,
    MSG_DONTWAIT,
    MSG_ERRQUEUE,
    MSG_MORE,
    MSG_OOB,
    MSG_PEEK,
    MSG_WAITALL,
    SOCK_DGRAM,
    SOCK_STREAM,
    SOL_SOCKET,
)

SO_TIMESTAMP, SO_TIMESTAMPNS, SO_TIMESTAMPING = 29, 35, 37
SO_RXQ_OVFL, SO_PEEK_OFF, SO_MAX_PACING_RATE, SO_ZEROCOPY = 40, 42, 47, 60
IP_MTU_DISCOVER, IP_RECVERR, IP_RECVTTL, IP_RECVTOS = 10, 11, 12, 13
IP_FREEBIND, IP_BIND_ADDRESS_NO_PORT = 15, 24
IP_PKTOPTIONS, IPV6_2292PKTOPTIONS, IPV6_2292HOPLIMIT, IPV6_RECVERR = 9, 6, 8, 25
UDP_CORK, UDP_SEGMENT, UDP_GRO = 1, 103, 104
MSG_ZEROCOPY = 0x4000000
SIOCATMARK, SIOCGSTAMP, SIOCOUTQNSD = 0x8905, 0x8906, 0x894B
STAMP_SENT, STAMP_RECEIVED, STAMP_SOFTWARE, STAMP_ID = 2, 8, 16, 128
TIMEOUT = 60

CASES = []


def case(function):
    CASES.append(function)
    return function


def unshared_case(function):
    """A case of what a shared socket cannot do."""
    return function if IS_SHARED else case(function)


IS_SHARED = sys.argv[3:] == ["shared"]


def new(address, kind=SOCK_STREAM, *options):
    made = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)
    for option in options:
        made.setsockopt(*option)
    return made


def bound(address, kind, *options, port=0):
    made = new(address, kind, *options)
    made.bind((address, port))
    if kind == SOCK_STREAM:
        made.listen(100)
    return made


def connected(peer, *options):
    made = new(peer.getsockname()[0], peer.type, *options)
    made.connect(peer.getsockname())
    return made


def pair(address, *options):
    listener = bound(address, SOCK_STREAM)
    return connected(listener, *options), listener.accept()[0]


def events(one, wanted, seconds=TIMEOUT):
    poller = select.poll()
    poller.register(one, wanted)
    return dict(poller.poll(seconds * 1000)).get(one.fileno(), 0)


def number(one, request):
    return struct.unpack("i", fcntl.ioctl(one, request, bytes(4)))[0]


def until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@contextlib.contextmanager
def fails(expected):
    try:
        yield
    except OSError as error:
        assert error.errno == expected, error
    else:
        raise AssertionError(f"no {errno.errorcode[expected]}")


def controls(one, flags=0, size=65536):
    data, found, _, _ = one.recvmsg(size, 512, flags)
    return data, {(level, kind): value for level, kind, value in found}


def report(found):
    """A struct sock_extended_err: errno, origin, type, code, info and data."""
    value = found.get((IPPROTO_IP, IP_RECVERR)) or found[IPPROTO_IPV6, IPV6_RECVERR]
    return struct.unpack_from("IBBBxII", value)


def by_family(address, ipv4, ipv6):
    return (IPPROTO_IPV6, ipv6) if ":" in address else (IPPROTO_IP, ipv4)


# ---- TCP ----


@case
def listeners_share_a_port(address):
    reuse = SOL_SOCKET, socket.SO_REUSEPORT, 1
    first = bound(address, SOCK_STREAM, reuse)
    port = first.getsockname()[1]
    second = bound(address, SOCK_STREAM, reuse, port=port)
    with fails(errno.EADDRINUSE):
        bound(address, SOCK_STREAM, port=port)
    clients = [connected(first) for _ in range(40)]
    assert events(first, select.POLLIN) and events(second, select.POLLIN) and clients


@case
def accept_is_deferred_until_data_arrives(address):
    listener = bound(address, SOCK_STREAM, (IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 100))
    silent, talking = connected(listener), connected(listener)
    assert not events(listener, select.POLLIN, 0.02)
    for client in talking, silent:
        client.send(b"hello")
        server, peer = listener.accept()
        assert (peer, server.recv(9, MSG_DONTWAIT)) == (client.getsockname(), b"hello")


@case
def connection_inherits_when_it_arrives(address):
    listener = bound(address, SOCK_STREAM, (IPPROTO_TCP, socket.TCP_KEEPCNT, 3))
    clients = [connected(listener)]
    events(listener, select.POLLIN)
    listener.setsockopt(IPPROTO_TCP, socket.TCP_KEEPCNT, 4)
    clients.append(connected(listener))
    servers = [listener.accept()[0] for _ in clients]
    assert [s.getsockopt(IPPROTO_TCP, socket.TCP_KEEPCNT) for s in servers] == [3, 4]


@unshared_case
def low_water_holds_back_polls_and_reads(address):
    client, server = pair(address, (IPPROTO_TCP, socket.TCP_NODELAY, 1))
    server.setsockopt(SOL_SOCKET, socket.SO_RCVLOWAT, 10)
    client.send(b"12345")
    assert not events(server, select.POLLIN, 0.05)
    threading.Timer(0.02, client.send, [b"67890"]).start()
    assert events(server, select.POLLIN) and server.recv(99) == b"1234567890"


@case
def large_low_water_is_reached(address):
    client, server = pair(address)
    server.setsockopt(SOL_SOCKET, socket.SO_RCVLOWAT, 1 << 20)
    threading.Thread(target=client.sendall, args=[bytes(1 << 20)]).start()
    assert events(server, select.POLLIN) and len(server.recv(2 << 20)) == 1 << 20


@unshared_case
def little_stays_unsent(address):
    listener = bound(address, SOCK_STREAM, (SOL_SOCKET, socket.SO_RCVBUF, 32768))
    client = connected(listener, (IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 1000))
    server, sent = listener.accept()[0], 0
    while events(client, select.POLLOUT, 0.05):
        sent += client.send(bytes(1 << 20), MSG_DONTWAIT)
    assert number(client, SIOCOUTQNSD) <= 128 << 10 and sent < 256 << 10
    assert len(server.recv(sent, MSG_WAITALL)) == sent and events(
        client, select.POLLOUT
    )


@case
def pacing_rate_is_capped(address):
    small = IPPROTO_TCP, socket.TCP_MAXSEG, 1000
    client, server = pair(address, small, (SOL_SOCKET, SO_MAX_PACING_RATE, 2000000))
    start = time.monotonic()
    threading.Thread(target=client.sendall, args=[bytes(300000)]).start()
    assert len(server.recv(300000, MSG_WAITALL)) == 300000
    assert time.monotonic() - start > 0.08


@case
def urgent_byte_is_out_of_band(address):
    client, server = pair(address)
    client.send(b"ab")
    client.send(b"c!", MSG_OOB)
    client.send(b"de")
    assert events(server, select.POLLPRI) == select.POLLPRI
    assert (number(server, SIOCATMARK), server.recv(1, MSG_OOB)) == (0, b"!")
    assert (server.recv(9, MSG_WAITALL), number(server, SIOCATMARK)) == (b"abc", 1)
    assert server.recv(2, MSG_WAITALL) == b"de"
    with fails(errno.EINVAL):
        server.recv(1, MSG_OOB)


@case
def urgent_byte_stays_inline(address):
    client, server = pair(address)
    server.setsockopt(SOL_SOCKET, socket.SO_OOBINLINE, 1)
    client.send(b"a!", MSG_OOB)
    events(server, select.POLLPRI)
    assert (server.recv(9), number(server, SIOCATMARK), server.recv(9)) == (
        b"a",
        1,
        b"!",
    )


@case
def urgent_data_interrupts_a_read_with_a_signal(address):
    client, server = pair(address)
    taken = []

    def take(*_):
        events(server, select.POLLPRI)
        taken.append(server.recv(1, MSG_OOB))
        client.send(b"rest")

    def send_when_asleep():
        is_reading.wait()
        until(lambda: Path("/proc/self/stat").read_text().split(") ")[1][0] == "S")
        client.send(b"!", MSG_OOB)

    signal.signal(signal.SIGURG, take)
    fcntl.fcntl(server, fcntl.F_SETOWN, os.getpid())
    is_reading = threading.Event()
    threading.Thread(target=send_when_asleep).start()
    is_reading.set()
    assert (server.recv(9), taken) == (b"rest", [b"!"])
    signal.signal(signal.SIGURG, signal.SIG_DFL)


@case
def fast_open_connects_and_sends(address):
    listener = bound(address, SOCK_STREAM, (IPPROTO_TCP, socket.TCP_FASTOPEN, 5))
    client = new(address)
    assert client.sendto(b"hello", socket.MSG_FASTOPEN, listener.getsockname()) == 5
    assert listener.accept()[0].recv(9) == b"hello"


@case
def usual_options_of_servers_are_accepted(address):
    client, _ = pair(address)
    for option in [
        (IPPROTO_TCP, socket.TCP_QUICKACK, 1),
        (IPPROTO_TCP, socket.TCP_WINDOW_CLAMP, 65536),
        (IPPROTO_TCP, socket.TCP_LINGER2, 5),
        (IPPROTO_TCP, socket.TCP_SYNCNT, 2),
        (IPPROTO_IP, IP_FREEBIND, 1),
        (SOL_SOCKET, socket.SO_PRIORITY, 6),
    ]:
        client.setsockopt(*option)
        assert client.getsockopt(*option[:2]) == option[2]
    client.setsockopt(IPPROTO_IP, socket.IP_OPTIONS, b"")
    client.setsockopt(IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
    assert client.getsockopt(IPPROTO_TCP, socket.TCP_CONGESTION, 4) == b"reno"


@case
def port_is_chosen_at_connect(address):
    listener = bound(address, SOCK_STREAM)
    client = new(address, SOCK_STREAM, (IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1))
    client.bind((address, 0))
    assert client.getsockname()[:2] == (address, 0)
    client.connect(listener.getsockname())
    assert listener.accept()[1] == client.getsockname()


@case
def port_of_a_connection_is_taken_unless_both_allow_reuse(address):
    reuse = SOL_SOCKET, socket.SO_REUSEADDR, 1
    listener = bound(address, SOCK_STREAM, reuse)
    client = connected(listener)
    with fails(errno.EADDRINUSE):
        bound(address, SOCK_STREAM, reuse, port=client.getsockname()[1])
    server, port = listener.accept()[0], listener.getsockname()[1]
    listener.close()
    with fails(errno.EADDRINUSE):
        bound(address, SOCK_STREAM, port=port)
    assert bound(address, SOCK_STREAM, reuse, port=port) and server


@case
def ports_that_bind_chooses_can_connect(address):
    listener, kept = bound(address, SOCK_STREAM), []
    for _ in range(100 if IS_SHARED else 400):
        kept.append(new(address))
        kept[-1].bind((address, 0))
        kept[-1].connect(listener.getsockname())
        kept.append(listener.accept()[0])


@unshared_case
def socket_that_was_refused_on_a_link_connects_through_the_kernel(address):
    listener = bound("::1" if ":" in address else "127.0.0.1", SOCK_STREAM)
    client = new(address, SOCK_STREAM, (IPPROTO_TCP, socket.TCP_NODELAY, 1))
    with fails(errno.ECONNREFUSED):
        client.connect((address, 9))
    client.connect(listener.getsockname())
    client.send(b"a")
    assert listener.accept()[0].recv(9) == b"a"


@case
def server_learns_how_the_syn_arrived(address):
    listener = bound(address, SOCK_STREAM)
    hops = by_family(address, socket.IP_TTL, socket.IPV6_UNICAST_HOPS)
    client, server = connected(listener, (*hops, 9)), listener.accept()[0]
    server.setsockopt(*by_family(address, IP_RECVTTL, IPV6_2292HOPLIMIT), 1)
    raw = server.getsockopt(*by_family(address, IP_PKTOPTIONS, IPV6_2292PKTOPTIONS), 99)
    expected = *by_family(address, socket.IP_TTL, IPV6_2292HOPLIMIT), 9
    assert struct.unpack_from("Niii", raw)[1:] == expected and client


@unshared_case
def multipath_socket_has_the_usual_defaults(address):
    listener = bound(address, SOCK_STREAM)
    try:
        client = socket.socket(listener.family, SOCK_STREAM, socket.IPPROTO_MPTCP)
    except OSError:  # this kernel has no MPTCP
        client = new(address)
    client.connect(listener.getsockname())
    listener.accept()[0].send(b"ab")
    assert client.recv(1, MSG_PEEK) == client.recv(1, MSG_PEEK) == b"a"


@case
def tcp_info_has_no_false_zeros(address):
    client, server = pair(address)
    for _ in range(5):
        for sender, receiver in (client, server), (server, client):
            sender.sendall(bytes(50000))
            receiver.recv(50000, MSG_WAITALL)
    time.sleep(0.03)
    names = """state ca_state retransmits probes backoff options wscale app_limited rto
    ato snd_mss rcv_mss unacked sacked lost retrans fackets last_data_sent last_ack_sent
    last_data_recv last_ack_recv pmtu rcv_ssthresh rtt rttvar snd_ssthresh snd_cwnd
    advmss reordering rcv_rtt rcv_space total_retrans pacing_rate max_pacing_rate
    bytes_acked bytes_received segs_out segs_in notsent_bytes min_rtt data_segs_in
    data_segs_out delivery_rate""".split()
    layout = "8B24I4Q6IQ"
    raw = client.getsockopt(IPPROTO_TCP, socket.TCP_INFO, struct.calcsize(layout))
    info = dict(zip(names, struct.unpack(layout, raw)))
    may_be_zero = """ca_state retransmits probes backoff app_limited unacked sacked lost
    retrans fackets last_ack_sent last_ack_recv rcv_rtt total_retrans
    notsent_bytes""".split()
    assert [name for name in names if not info[name] and name not in may_be_zero] == []
    assert info["bytes_received"] == 250000 and info["last_data_recv"] >= 20


@unshared_case
def zero_copy_sends_are_completed(address):
    client, server = pair(address, (SOL_SOCKET, SO_ZEROCOPY, 1))
    for expected in range(2):
        client.send(b"hello", MSG_ZEROCOPY)
        assert server.recv(9) == b"hello" and events(client, 0) == select.POLLERR
        assert report(controls(client, MSG_ERRQUEUE)[1]) == (
            0,
            5,
            0,
            1,
            expected,
            expected,
        )
    assert not events(client, 0, 0)


@case
def peek_offset_walks_through_a_stream(address):
    client, server = pair(address)
    client.send(b"abcde")
    try:
        server.setsockopt(SOL_SOCKET, SO_PEEK_OFF, 1)
    except OSError as error:  # before Linux 6.9
        assert error.errno == errno.EOPNOTSUPP
        return
    assert [server.recv(2, MSG_PEEK) for _ in range(2)] == [b"bc", b"de"]
    assert server.recv(4) == b"abcd" and server.getsockopt(SOL_SOCKET, SO_PEEK_OFF) == 1


# ---- UDP ----


@case
def datagrams_are_corked(address):
    server = bound(address, SOCK_DGRAM)
    client = new(address, SOCK_DGRAM)
    client.sendto(b"a", MSG_MORE, server.getsockname())
    client.send(b"b")
    client.connect(server.getsockname())
    client.setsockopt(IPPROTO_UDP, UDP_CORK, 1)
    client.send(b"c")
    client.send(b"d")
    client.setsockopt(IPPROTO_UDP, UDP_CORK, 0)
    assert (server.recv(9), server.recv(9)) == (b"ab", b"cd")
    client.send(bytes(65000), MSG_MORE)
    with fails(errno.EMSGSIZE):
        client.send(bytes(1000))


@case
def datagrams_are_segmented_and_coalesced(address):
    server = bound(address, SOCK_DGRAM)
    client = connected(server, (IPPROTO_UDP, UDP_SEGMENT, 3))
    client.send(b"aaabbbc")
    assert [server.recv(9) for _ in range(3)] == [b"aaa", b"bbb", b"c"]
    with fails(errno.EINVAL):
        client.send(bytes(1000))
    server.setsockopt(IPPROTO_UDP, UDP_GRO, 1)
    client.sendmsg([b"aabbc"], [(IPPROTO_UDP, UDP_SEGMENT, struct.pack("H", 2))])
    assert controls(server) == (b"aabbc", {(IPPROTO_UDP, UDP_GRO): struct.pack("i", 2)})


@case
def each_datagram_may_have_its_own_fields(address):
    hops = by_family(address, socket.IP_TTL, socket.IPV6_HOPLIMIT)
    tos = by_family(address, socket.IP_TOS, socket.IPV6_TCLASS)
    server = bound(
        address,
        SOCK_DGRAM,
        (*by_family(address, IP_RECVTTL, socket.IPV6_RECVHOPLIMIT), 1),
        (*by_family(address, IP_RECVTOS, socket.IPV6_RECVTCLASS), 1),
    )
    client = connected(server)
    client.sendmsg(
        [b"a"], [(*hops, struct.pack("i", 7)), (*tos, struct.pack("i", 0xBA))]
    )
    found = controls(server)[1]
    assert (found[hops][0], found[tos][0]) == (7, 0xBA)
    with fails(errno.EINVAL):
        client.sendmsg([b"a"], [(*hops, struct.pack("i", 256))])


@case
def timestamps_tell_when_data_arrived(address):
    for option, unit in (SO_TIMESTAMP, 1e-6), (SO_TIMESTAMPNS, 1e-9):
        server = bound(address, SOCK_DGRAM, (SOL_SOCKET, option, 1))
        # Linux turns its timestamps on in the background.
        time.sleep(0.02)
        before = time.time()
        connected(server).send(b"a")
        events(server, select.POLLIN)
        time.sleep(0.01)
        seconds, rest = struct.unpack("qq", controls(server)[1][SOL_SOCKET, option])
        assert before - 0.005 <= seconds + rest * unit <= time.time()


@unshared_case
def sending_and_streams_are_stamped_too(address):
    flags = STAMP_SENT | STAMP_RECEIVED | STAMP_SOFTWARE | STAMP_ID
    server = bound(address, SOCK_DGRAM, (SOL_SOCKET, SO_TIMESTAMPING, flags))
    client = connected(server, (SOL_SOCKET, SO_TIMESTAMPING, flags))
    for expected in range(2):
        client.send(b"hello")
        events(client, 0)
        frame, found = controls(client, MSG_ERRQUEUE)
        assert frame[-5:] == b"hello" and report(found) == (
            errno.ENOMSG,
            4,
            0,
            0,
            0,
            expected,
        )
        assert (
            abs(
                struct.unpack_from("q", found[SOL_SOCKET, SO_TIMESTAMPING])[0]
                - time.time()
            )
            < TIMEOUT
        )
    client, server = pair(address, (SOL_SOCKET, SO_TIMESTAMP, 1))
    time.sleep(0.02)
    server.send(b"a")
    assert (SOL_SOCKET, SO_TIMESTAMP) in controls(client)[1]


@unshared_case
def arrival_time_can_be_asked_for(address):
    server = bound(address, SOCK_DGRAM)
    connected(server).send(b"a")
    server.recv(1)
    seconds = struct.unpack("qq", fcntl.ioctl(server, SIOCGSTAMP, bytes(16)))[0]
    assert abs(seconds - time.time()) < TIMEOUT


@case
def errors_are_queued(address):
    closed = address, 9
    client = new(
        address, SOCK_DGRAM, (*by_family(address, IP_RECVERR, IPV6_RECVERR), 1)
    )
    client.sendto(b"hello", closed)
    assert events(client, select.POLLIN)
    data, found, flags, peer = client.recvmsg(99, 512, MSG_ERRQUEUE)
    assert (data, flags, peer[:2]) == (b"hello", MSG_ERRQUEUE, closed)
    assert struct.unpack_from("I", found[0][2])[0] == errno.ECONNREFUSED
    assert not events(client, select.POLLIN, 0)


@unshared_case
def peek_offset_walks_through_datagrams(address):
    server = bound(address, SOCK_DGRAM, (SOL_SOCKET, SO_PEEK_OFF, 0))
    client = connected(server)
    client.send(b"abc")
    client.send(b"de")
    assert [server.recv(2, MSG_PEEK) for _ in range(3)] == [b"ab", b"c", b"de"]
    assert server.recv(9) == b"abc" and server.getsockopt(SOL_SOCKET, SO_PEEK_OFF) == 2


@unshared_case
def drops_are_counted(address):
    small = SOL_SOCKET, socket.SO_RCVBUF, 4096
    server = bound(address, SOCK_DGRAM, small, (SOL_SOCKET, SO_RXQ_OVFL, 1))
    client, received = connected(server), 0
    for _ in range(30):
        client.send(bytes(1000))
    while events(server, select.POLLIN, 0.05):
        received += bool(server.recv(1000))
    client.send(b"a")
    while (last := controls(server))[0] != b"a":
        received += 1
    assert last[1] == {(SOL_SOCKET, SO_RXQ_OVFL): struct.pack("I", 30 - received)}


@case
def datagram_from_before_a_connect_can_be_read(address):
    server = bound("::" if ":" in address else "0.0.0.0", SOCK_DGRAM)
    name = "::1" if ":" in address else "127.0.0.1", server.getsockname()[1]
    stranger, peer = new(address, SOCK_DGRAM), bound(address, SOCK_DGRAM)
    stranger.sendto(b"early", name)
    events(server, select.POLLIN)
    server.connect(peer.getsockname())
    stranger.sendto(b"late", name)
    peer.sendto(b"peer", (address, name[1]))
    assert {server.recv(9), server.recv(9)} == {b"early", b"peer"}
    assert not number(server, termios.FIONREAD)


def share_the_links(address):
    """From now on every socket is a shared one."""
    kept = bound(address, SOCK_DGRAM)
    if not os.fork():
        kept.sendto(b"child", kept.getsockname())
        os._exit(0)
    assert kept.recv(9) == b"child"
    os.wait()
    return kept


if __name__ == "__main__":
    signal.alarm(2 * TIMEOUT)
    held = IS_SHARED and share_the_links(sys.argv[1])
    for each in CASES:
        for own in sys.argv[1:3]:
            each(own)
    print(len(CASES), "cases")
