"""One listening ring with many clients, which come, stop, die and collide."""

import resource
import signal
from subprocess import PIPE

import pytest
from harness import BACK, BACK6, MIB, PEER_LEFT, PORT, line
from lingering import PRELUDE, DrainNetwork
from preloading import PYTHON, run_exec

NAMES = f"SERVER, SERVER6, PORT = '{BACK}', '{BACK6}', {PORT}\n"

# It answers each line, and each datagram, with the sender's address.
SERVER = """
import selectors
listener = socket.create_server(
    ("::", PORT), family=socket.AF_INET6, dualstack_ipv6=True, backlog=500)
datagrams = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
datagrams.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
datagrams.bind(("::", PORT))
waiting = selectors.DefaultSelector()
for each in listener, datagrams, sys.stdin:
    waiting.register(each, selectors.EVENT_READ)
def name(peer):
    return peer[0].removeprefix("::ffff:")
print("listening")
while True:
    for key, _ in waiting.select():
        end = key.fileobj
        if end is sys.stdin:
            exec(end.readline() or "sys.exit()")
        elif end is listener:
            end, peer = listener.accept()
            waiting.register(end, selectors.EVENT_READ, name(peer))
        elif end is datagrams:
            peer = end.recvfrom(100)[1]
            end.sendto(name(peer).encode(), peer)
        else:
            try:
                if end.recv(100):
                    end.sendall(key.data.encode())
                    continue
                print("closed", key.data)
            except ConnectionResetError:
                print("reset", key.data)
            waiting.unregister(end)
            end.close()
"""

# It runs the lines of its stdin.
CLIENT = """
def ask(end):
    end.send(b"?")
    return end.recv(100).decode()
def connect(address=SERVER):
    return socket.create_connection((address, PORT))
def udp(address=SERVER):
    end = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET,
                        socket.SOCK_DGRAM)
    end.connect((address, PORT))
    return end
for text in sys.stdin:
    try:
        print("=", eval(text))
    except OSError as error:
        print("=", type(error).__name__)
"""


def address(number):
    return f"10.0.0.{number}"


def client_link(world, number, options=""):
    addresses = f"addr={address(number)}/24,addr=fd00::{number}/64"
    return f"ring:{world.ring},{addresses},{options}".rstrip(",")


def start(world, source, link, **options):
    command = [PYTHON, "-S", "-u", "-c", PRELUDE + NAMES + source]
    return run_exec(world, command, link, stdin=PIPE, **options)


def start_server(world, link=None, **options):
    return start(world, SERVER, link or world.back(), **options).wait_for("listening")


def end(run, stderr=""):
    run.end_input()
    return run.finish(0, stderr)


class Client:
    def __init__(self, world, number, options="", link=None):
        self.run = start(world, CLIENT, link or client_link(world, number, options))
        self.asked = 0

    def __call__(self, expression):
        self.asked += 1
        self.run.write(f"{expression}\n".encode())
        process = self.run.process
        process.wait_for(lambda: process.stdout.count("\n") == self.asked, expression)
        return process.stdout.splitlines()[-1].removeprefix("= ")

    def connected(self):
        assert self("ask(kept := connect())").startswith("10.0.0.")
        return self


def links_of(world, run):
    shown = world.sheaf(f"stat {run.process.pid} -J -l -c 1 -i 0.01").report()
    return shown["links"]


def test_each_client_is_served_under_its_own_addresses(world):
    server = start_server(world)
    kinds = {2: "", 3: "standard", 4: "rx-copy", 5: "mtu=1280", 6: "delay=1ms"}
    clients = {n: Client(world, n, options) for n, options in kinds.items()}
    for number, client in clients.items():
        client.connected()
    for number, client in reversed(clients.items()):
        assert client("ask(kept), ask(udp())") == str((address(number),) * 2)
        answers = client("ask(connect(SERVER6)), ask(udp(SERVER6))")
        assert answers == str((f"fd00::{number}",) * 2)

    whole, *ports = links_of(world, server)
    assert whole["name"] == f"ring:{world.ring}" and whole["mtu"] == 1280
    names = [f"ring:{world.ring}#{n - 1} ({address(n)})" for n in clients]
    assert [port["name"] for port in ports] == names
    assert whole["total_in"]["packets"] == sum(
        port["total_in"]["packets"] for port in ports
    )
    for client in clients.values():
        end(client.run)
    end(server)


def test_broadcasts_reach_all_clients_but_clients_do_not_reach_each_other(world):
    server = start_server(world)
    first, second = clients = [Client(world, n).connected() for n in (2, 3)]
    for client in clients:
        client("(inbox := socket.socket(type=socket.SOCK_DGRAM)) and 0")
        client("inbox.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)")
        assert client("inbox.bind(('', 9))") == "None"
    first("inbox.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)")
    first("inbox.sendto(b'to the neighbour', ('10.0.0.3', 9))")
    first("inbox.sendto(b'to its port', ('10.0.0.255', 9))")
    first("inbox.sendto(b'?', ('10.0.0.255', PORT))")
    assert first("inbox.recv(99)") == str(address(2).encode())
    server.write(b"datagrams.sendto(b'x' * 3000, ('::ffff:10.0.0.255', 9))\n")
    for client in clients:
        assert client("inbox.recv(9999) == b'x' * 3000") == "True"
        end(client.run)
    end(server)


def test_a_client_that_dies_loses_only_its_own_connections_and_may_return(world):
    server = start_server(world)
    other = Client(world, 3).connected()
    for round in range(1, 4):
        Client(world, 2).connected().run.kill()
        server.wait_for(f" {address(2)}\n", round)
        assert other("ask(kept)") == address(3)
    assert address(3) not in server.process.stdout
    end(other.run)
    end(server)


def test_a_client_that_is_killed_with_unsent_data_may_return_at_once(world):
    lingering = DrainNetwork(world, "ring")
    server = start_server(world)
    server.write(b"deaf = socket.create_server(('', 9)); print('deaf')\n")
    server.wait_for("deaf")
    try:
        killed = Client(world, 2)
        next_one = Client(world, 2)  # It opens its link at its first socket.
        assert int(killed("fill(held := socket.create_connection((SERVER, 9)))")) > 0
        killed.run.send(signal.SIGKILL)
        assert next_one("ask(connect())") == address(2)
        killed.run.finish(-signal.SIGKILL)
        end(next_one.run)
        end(server)
    finally:
        lingering.close()


def test_a_server_does_not_fail_for_data_that_one_client_of_many_left_unread(world):
    server = start_server(world)
    dies, stays = [Client(world, n).connected() for n in (2, 3)]
    dies.run.send(signal.SIGSTOP)
    of_first = f"each.data == '{address(2)}'"
    each_end = f"each.fileobj for each in waiting.get_map().values() if {of_first}"
    server.write(f"fill(held := next({each_end})); waiting.unregister(held)\n".encode())
    server.process.wait_for(lambda: links_of(world, server)[1]["ring"]["out"], "data")
    assert stays("ask(kept)") == address(3)
    dies.run.kill()
    server.process.wait_for(lambda: len(links_of(world, server)) == 2, "its end")
    end(stays.run)
    end(server)


def test_a_stopped_client_delays_no_other_and_keeps_its_connection(world):
    server = start_server(world)
    stopped, other = [Client(world, n).connected() for n in (2, 3)]
    stopped.run.send(signal.SIGSTOP)
    flood = "[datagrams.sendto(bytes(1000), ('::ffff:%s', 9)) for _ in range(6000)]"
    server.write(
        f"{flood % address(2)}; {flood % address(255)}; print('sent')\n".encode()
    )
    server.wait_for("sent")
    assert other("ask(kept), ask(udp()), ask(connect())") == str((address(3),) * 3)
    stopped.run.send(signal.SIGCONT)
    assert stopped("ask(kept)") == address(2)
    for run in stopped.run, other.run, server:
        end(run)


@pytest.mark.parametrize(
    "claim, message",
    [
        ("addr=10.0.0.2/24", "another client has the address 10.0.0.2; choose"),
        ("addr=10.0.0.9/24,addr=fd00::2/64", "another client has the address fd00::2"),
        ("addr=10.0.0.9/24,addr=10.0.0.1/24", None),
        ("addr=10.0.0.9/24,mac=02:00:00:00:00:02", "another client has this MAC"),
    ],
)
def test_a_client_that_claims_an_address_in_use_is_told_so(world, claim, message):
    server = start_server(world)
    first = Client(world, 2, "mac=02:00:00:00:00:02").connected()
    link = f"ring:{world.ring},{claim}"
    told = line(message or "the listener has the address 10.0.0.1")
    if message:
        second = Client(world, 0, link=link)
        assert second("connect()") == "ConnectionRefusedError"
        end(second.run, told)
    world.sheaf(f"nc 10.0.0.77 {PORT}", link).finish(1, told + line("refused"))
    assert first("ask(kept), ask(connect(SERVER6))") == str((address(2), "fd00::2"))
    end(first.run)
    assert "reset" not in end(server, line("refused a client: .*(address|MAC)"))


def test_a_listener_without_descriptors_says_so_at_once(world):
    limited = ["prlimit", "--nofile=100:100"]
    server = start_server(world, under=limited)
    first = Client(world, 2).connected()
    hoard = "import itertools, contextlib\nwith contextlib.suppress(OSError): "
    hoard += "[held.append(os.dup(0)) for _ in itertools.count()]"
    server.write(f"held = []; exec({hoard!r}); print('full')\n".encode())
    server.wait_for("full")
    second = Client(world, 3)
    assert second("connect()") == "ConnectionRefusedError"
    told = line("(?i:too many open files)")
    world.sheaf(f"nc {BACK} {PORT}", client_link(world, 4)).finish(
        1, told + line("cannot join link")
    )
    assert first("ask(kept)") == address(2)
    server.write(b"[os.close(fd) for fd in held]\n")
    second.run.process.wait_for(lambda: second("ask(connect())") == address(3), "room")
    end(second.run, f"({told})+")
    end(first.run)
    end(server, line("refused a client: .*(?i:too many open files)"))


def test_a_client_that_cannot_map_the_servers_memory_says_so_at_once(world):
    client = Client(world, 2)
    client("(early := socket.socket()).setblocking(False)")
    client("early.connect_ex((SERVER, PORT))")
    room = client.run.status_of("VmSize") * 1024 + 100 * MIB
    resource.prlimit(client.run.process.pid, resource.RLIMIT_AS, (room, room))
    server = start_server(world)
    assert client("connect()") == "ConnectionRefusedError"
    end(client.run, f"({line('(ulimit -v|Cannot allocate memory)')})+")
    end(server)


def test_200_clients_fit_the_default_limit_of_descriptors(world):
    server = start_server(world, under=["prlimit", "--nofile=1024:"])
    numbers = range(2, 202)
    clients = [
        world.sheaf(f"nc {BACK} {PORT}", client_link(world, n), stdin=PIPE)
        for n in numbers
    ]
    for client in clients:
        client.write(b"?")
    for number, client in zip(numbers, clients):
        client.wait_for(address(number))
    assert len(links_of(world, server)) == 1 + len(clients)
    server.write(b"print('free', len([os.dup(0) for _ in range(600)]))\n")
    server.wait_for("free 600")
    for client in clients:
        client.kill()
    server.wait_for("reset", len(clients))
    server.process.wait_for(lambda: len(links_of(world, server)) == 1, "no client")
    end(server)


@pytest.mark.parametrize("direction", ["", "-R"])
def test_perf_keeps_its_single_copy_beside_other_clients(world, direction):
    server = world.perf_server("", world.back())
    idle = world.nc_listener(client_link(world, 2))
    server.process.wait_for(lambda: len(links_of(world, server)) == 2, "a client")
    call = f"perf -c {BACK} {direction} --verify -n 64M -J"
    figures = world.sheaf(call, client_link(world, 3)).report()["end"]["sheaf"]
    assert figures["verified_bytes"] == 64 * MIB
    assert figures["copies_per_byte"] + figures["remote_copies_per_byte"] < 1.05
    idle.kill()
    server.stop(0, PEER_LEFT)


def test_a_server_that_is_killed_still_delivers_to_each_client(world):
    source = """
listener = socket.create_server(("", PORT))
print("listening")
for end in (ends := [listener.accept()[0] for _ in range(2)]):
    print(end.getpeername()[0], fill(end))
os.kill(os.getpid(), signal.SIGKILL)
"""
    lingering = DrainNetwork(world, "ring")
    try:
        writer = start(world, source, world.back()).wait_for("listening")
        clients = {address(n): Client(world, n) for n in (2, 3)}
        for client in clients.values():
            client("(late := connect()) and 0")
        written = dict(map(str.split, writer.finish(-signal.SIGKILL).splitlines()[1:]))
        for own, client in clients.items():
            assert client("drain(late)") == written[own]
            end(client.run)
        lingering.wait_until_none_lingers()
    finally:
        lingering.close()


def test_hosts_behind_a_switch_are_clients_too_and_outlive_its_restart(world):
    server = start_server(world)
    direct = Client(world, 2).connected()
    lan = world.lab.folder / "lan"
    links = f"ring:{world.ring}", f"ring:{lan},listen"
    switch = world.sheaf("switch", *links).wait_for("ring is up")
    stays, dies = [
        Client(world, 0, link=f"ring:{lan},addr={address(n)}/24").connected()
        for n in (3, 4)
    ]
    dies.run.kill()
    server.wait_for(f" {address(4)}\n")
    switch.kill(f"({line('')})*")
    switch = world.sheaf("switch", *links)
    assert stays("ask(kept)") == address(3) and direct("ask(kept)") == address(2)
    for run in stays.run, direct.run, server:
        end(run)
    switch.stop(0, f"({line('')})*")


def test_a_server_that_has_exited_delivers_to_each_client_and_can_be_restarted(world):
    lingering = DrainNetwork(world, "ring")
    source = """
listener = socket.create_server(("", PORT))
print("listening")
for end in [listener.accept()[0] for _ in range(3)]:
    print(end.getpeername()[0], fill(end))
"""
    try:
        writer = start(world, source, world.back()).wait_for("listening")
        clients = {address(n): Client(world, n) for n in (2, 3, 4)}
        for client in clients.values():
            client("(late := connect()) and 0")
        written = dict(map(str.split, writer.finish().splitlines()[1:]))
        assert lingering.linger_pids()
        server = start_server(world)
        clients[address(5)] = Client(world, 5)
        for own, client in clients.items():
            assert client("ask(kept := connect())") == own
        taken = world.sheaf(f"nc {BACK} {PORT}", client_link(world, 2))
        taken.finish(1, line("another client has the address") + line("refused"))
        clients.pop(address(4)).run.kill()
        server.wait_for(f" {address(4)}\n")
        for own, client in clients.items():
            assert own not in written or client("drain(late)") == written[own]
            assert client("ask(kept)") == own
            end(client.run)
        end(server)
        lingering.wait_until_none_lingers()
    finally:
        lingering.close()
