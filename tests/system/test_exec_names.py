"""Interfaces and name lookups under `sheaf exec --link`."""

import json
import textwrap

import pytest
from harness import BACK, BACK6, line
from kernel import HOST, HOST6, SHEAF, SHEAF6
from nameserver import NameServer, encode, record, zone
from preloading import PYTHON, run_python

PTR = 12

LIST_ADDRESSES = """
import ctypes, json, socket

class Entry(ctypes.Structure):
    pass

Entry._fields_ = [
    ("next", ctypes.POINTER(Entry)), ("name", ctypes.c_char_p),
    ("flags", ctypes.c_uint),
    *((name, ctypes.c_void_p) for name in ("address", "mask", "broadcast")),
]

def text(pointer):
    family = pointer and ctypes.c_ushort.from_address(pointer).value
    if family == socket.AF_PACKET:
        return ctypes.string_at(pointer + 12, 6).hex(":")
    offset, size = (4, 4) if family == socket.AF_INET else (8, 16)
    data = pointer and ctypes.string_at(pointer + offset, size)
    return data and socket.inet_ntop(family, data)

libc, first, found = ctypes.CDLL(None), ctypes.POINTER(Entry)(), []
assert libc.getifaddrs(ctypes.byref(first)) == 0
each = first
while each:
    entry, each = each[0], each[0].next
    addresses = map(text, (entry.address, entry.mask, entry.broadcast))
    found.append([entry.name.decode(), entry.flags & 0x49, *addresses])
libc.freeifaddrs(first)
print(json.dumps(found))
"""


def test_getifaddrs_lists_the_links_after_the_kernels_interfaces(world):
    links = world.back("mac=02:00:00:00:00:07"), "loop,addr=172.16.5.4/12"
    found = json.loads(run_python(world, LIST_ADDRESSES, *links).finish())
    up_and_running = 0x41
    assert ["lo", "127.0.0.1"] in [entry[:3:2] for entry in found[:-5]]
    assert found[-5:] == [
        ["sheaf-link1", up_and_running, "02:00:00:00:00:07", None, None],
        ["sheaf-link1", up_and_running, BACK, "255.255.255.0", "10.0.0.255"],
        ["sheaf-link1", up_and_running, BACK6, "ffff:ffff:ffff:ffff::", None],
        ["sheaf-link2", up_and_running, "00:00:00:00:00:00", None, None],
        ["sheaf-link2", up_and_running, "172.16.5.4", "255.240.0.0", "172.31.255.255"],
    ]


def test_names_indices_and_ioctls(world):
    source = f"""
        import array, errno, fcntl, socket, struct
        name, index = "sheaf-link1", 1000001
        assert socket.if_nameindex()[0] == (1, "lo")
        assert socket.if_nameindex()[-1] == (index, name)
        assert socket.if_nametoindex(name) == index
        assert socket.if_indextoname(index) == name
        address = socket.getaddrinfo("fe80::1%" + name, 0)[0][4]
        assert address[3] == index
        end = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
        end.bind(address)

        def ask(request, name=name):
            return fcntl.ioctl(end4, request, struct.pack("16s24x", name.encode()))[16:]

        def configuration(room):
            block = array.array("B", bytes(room))
            request = struct.pack("iP", room, block.buffer_info()[0] if room else 0)
            length = struct.unpack("iP", fcntl.ioctl(end4, 0x8912, request))[0]
            return length, [bytes(block[at : at + 4]) for at in range(20, room, 40)]

        end4, own = socket.socket(), socket.inet_aton("{BACK}")
        address, mask, mtu, number = 0x8915, 0x891B, 0x8921, 0x8933
        assert (ask(address)[4:8], ask(mask)[4:8]) == (own, bytes([255, 255, 255, 0]))
        assert ask(mtu)[:4] + ask(number)[:4] == struct.pack("ii", 9000, index)
        assert configuration(0) == (80, []) and configuration(40)[0] == 40
        assert configuration(80) == (80, [socket.inet_aton("127.0.0.1"), own])
        try:
            ask(number, "sheaf-link2")
        except OSError as error:
            print(errno.errorcode[error.errno])
    """
    link = world.back("mtu=9000,addr=fe80::1/64")
    assert run_python(world, source, link).finish() == "ENODEV\n"


@pytest.mark.parametrize(
    "own", [[f"{BACK}/24"], [f"{BACK6}/64"], [f"{BACK}/24", f"{BACK6}/64"]]
)
def test_addrconfig_counts_a_link_as_it_counts_a_device(world, own):
    source = """
        from socket import *
        for host in None, "10.0.0.2", "fd00::2":
            for family in AF_UNSPEC, AF_INET, AF_INET6:
                try:
                    found = getaddrinfo(host, 80, family, SOCK_STREAM, 0, AI_ADDRCONFIG)
                    print(sorted(entry[4] for entry in found))
                except gaierror as error:
                    print(error)
    """
    kernel = world.lab.namespace()
    for address in own:
        kernel.ip(f"address add {address} dev lo")
    expected = kernel.run([PYTHON, "-c", textwrap.dedent(source)]).stdout
    link = ",addr=".join(["loop", *own])
    assert run_python(world, source, link).finish() == expected


@pytest.mark.parametrize("server", [HOST, HOST6])
def test_a_name_server_that_only_a_link_reaches(world, linux, server):
    many = [f"198.51.100.{number}" for number in range(1, 100)]  # too many for UDP
    forward = zone({"one.example": ["198.51.100.7"], "many.example": many})

    def respond(question):
        if question.kind != PTR:
            return forward(question)
        return question.reply([record(question.name, PTR, encode("one.example"))])

    source = """
        import socket
        from concurrent.futures import ThreadPoolExecutor

        def addresses(name):
            try:
                return sorted({entry[4][0] for entry in socket.getaddrinfo(name, 80)})
            except socket.gaierror as error:
                return error.errno

        assert addresses("one") == addresses("one.example") == ["198.51.100.7"]
        assert addresses("none.example") == socket.EAI_NONAME
        assert len(addresses("many.example")) == 99
        assert socket.gethostbyname_ex("one")[2] == ["198.51.100.7"]
        assert socket.gethostbyaddr("198.51.100.7")[0] == "one.example"
        assert socket.getnameinfo(("198.51.100.7", 80), 0)[0] == "one.example"
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(addresses, ["one"] * 40)) == [["198.51.100.7"]] * 40
    """
    namespace = world.lab.namespace(f"nameserver {server}\nsearch example\n")
    switch = world.sheaf("switch", "tap:tap0", f"ring:{world.ring},listen")
    switch.wait_until_asleep()
    link = f"ring:{world.ring},addr={SHEAF}/24,addr={SHEAF6}/64"
    with NameServer(linux.host, respond, server):
        run_python(world, source, link, namespace=namespace).finish()
    switch.stop(0, "(sheaf: .*\n)*")


def test_an_address_on_a_link_goes_before_unreachable_ones(world):
    source = """
        from socket import *
        found = getaddrinfo("both.example", 80, 0, SOCK_STREAM, 0, AI_CANONNAME)
        print(found[0][3], found[0][4][0], len(found))
    """
    addresses = zone({"both.example": ["198.51.100.7", "10.0.0.2", "2001:db8::7"]})
    with NameServer(world.namespace, addresses):
        output = run_python(world, source, f"loop,addr={BACK}/24").finish()
    assert output == "both.example 10.0.0.2 3\n"


def test_a_closed_port_costs_no_time_out(world):
    namespace = world.lab.namespace(
        f"nameserver {BACK}\noptions timeout:30 attempts:5\n"
    )
    source = "import socket; socket.getaddrinfo('one.example', 80)"
    run = run_python(world, source, world.back(), namespace=namespace)
    run.finish(1, "(?s:.*)gaierror.*Temporary failure.*\n")
    assert run.stats()["counters"]["frames_sent"] > 0


def test_without_loopback_a_lookup_says_why_it_fails(world):
    namespace = world.lab.namespace("nameserver 10.0.0.2\n")
    namespace.ip("link set lo down")
    source = "import socket; socket.getaddrinfo('one.example', 80)"
    run = run_python(world, source, world.back(), namespace=namespace)
    run.finish(1, line("check that 'lo' is up") + "(?s:.*)gaierror.*\n")
