"""Who may be at the ends of a connection under `sheaf exec`, and how it ends."""

import errno
import select

import pytest
from agents import BLOCK, TIMEOUT, exchange, transfer
from harness import MIB, PORT
from lab.site import HOST, HOST6, USER_ID
from modes import only_local


# ---- Listeners ----


def serve_clients(agents, acceptors, count):
    """`acceptors` maps agents to listeners. Returns those that got a connection."""
    client, used = agents.client(), set()
    controls = {agent.control: agent for agent in acceptors}
    for agent, listener in acceptors.items():
        agent.begin("accept", listener)
    for _ in range(count):
        fd = client.call("connect", agents.host.address, PORT)
        (ready,) = select.select(list(controls), [], [], TIMEOUT)[0]
        agent = controls[ready]
        ours, theirs = agents.join(agent, agent.result(), client, fd)
        assert ours.call("port", "peer") == theirs.call("port", "local")
        if agent not in used:
            agents.warm_up(ours, theirs)
        exchange(ours, theirs)
        theirs.call("close")
        ours.receive_end()
        ours.call("close")
        used.add(agent)
        agent.begin("accept", acceptors[agent])
    return used


def test_each_process_that_holds_a_listener_accepts(agents):
    parent, client = agents.server(), agents.client()
    older = parent.child("fork")
    listener = parent.call("listen", agents.host.address, PORT)
    holders = {
        parent: listener,
        older: parent.give(listener, older)(),
        parent.child("fork"): listener,
        parent.child("spawn", agents.program): listener,
    }
    for holder, fd in holders.items():
        agents.warm_up(*agents.connect(holder, fd, client))
        holder.call("close", fd)
    # With --link, the stack's process may learn of the last close after the SYN.
    with pytest.raises(ConnectionError):
        fd = client.call("connect", agents.host.address, PORT)
        client.call("receive", fd, 0, 1, "read")


def test_one_of_several_sleeping_acceptors_gets_each_connection(agents):
    parent = agents.server()
    listener = parent.call("listen", agents.host.address, PORT)
    workers = [parent.child("fork") for _ in range(3)]
    assert serve_clients(agents, dict.fromkeys(workers, listener), 12)


def test_so_reuseport_spreads_connections(agents):
    parent = agents.server()
    workers = [parent.child("fork") for _ in range(2)]
    address = agents.host.address
    listeners = {w: w.call("listen", address, PORT, "reuseport") for w in workers}
    with pytest.raises(OSError) as failure:
        parent.call("listen", address, PORT)
    assert failure.value.errno == errno.EADDRINUSE
    assert serve_clients(agents, listeners, 40) == set(workers)


@pytest.mark.parametrize("wildcard", [False, True], ids=["address", "wildcard"])
def test_a_port_is_free_as_soon_as_its_listener_is_closed(agents, wildcard):
    """The server of iperf3 counts on that after each client."""
    parent = agents.server()
    address = "::" if wildcard else agents.host.address
    listener = parent.call("listen", address, PORT)
    child = parent.child("fork")
    child.call("close", listener)
    child.call("listen", address, PORT + 1)
    for _ in range(50):
        listener = parent.call("relisten", listener, address, PORT)


def test_a_listener_crosses_daemon_and_a_privilege_drop(agents):
    root = agents.host.root
    server = agents.server(login=root)
    listener = server.call("listen", agents.host.address, PORT)
    server = server.become("daemon")
    server.call("chroot", agents.host.home)
    server.call("setuid", USER_ID)
    agents.warm_up(*agents.connect(server, listener, agents.client(login=root)))


@pytest.mark.parametrize("way", ["exec", "fork", "vfork"])
def test_a_static_program_accepts_on_a_listener_that_it_was_given(agents, way):
    parent = agents.server()
    listener = parent.call("listen", "0.0.0.0", PORT)
    if way in ("exec", "fork"):
        starter = parent.child("fork") if way == "fork" else parent
        server = starter.become("exec", agents.static)
    else:
        server = parent.child(way, agents.static)
    exchange(*agents.connect(server, listener, agents.client(), "127.0.0.1"), MIB)


# ---- Endings ----


@pytest.mark.parametrize("how", ["exit", "abort", "kill"])
@pytest.mark.parametrize("writer_is", ["server", "client", "child"])
def test_what_a_process_wrote_outlives_it(agents, writer_is, how):
    writer, reader = agents.busy_connection()
    if writer_is == "client":
        writer, reader = reader, writer
    if writer_is == "child":
        parent, writer = writer, writer.held_by(writer.agent.child("fork"))
        parent.call("close")
        agents.warm_up(writer, reader)
    reader.agent.stop()
    writer.send(3 * BLOCK)
    writer.agent.end(how)
    reader.agent.resume()
    reader.receive_rest()
    reader.receive_end()


@pytest.mark.parametrize("how", ["read", "poll", "epoll"])
def test_a_sleeping_reader_learns_that_its_peer_was_killed(agents, how):
    ours, theirs = agents.busy_connection()
    ours.begin_receive(MIB, how)
    theirs.send(BLOCK)
    ours.agent.wait_until_asleep()
    theirs.agent.end("kill")
    assert ours.agent.result() == BLOCK


def test_a_blocked_writer_learns_that_its_peer_was_killed(agents):
    ours, theirs = agents.busy_connection()
    ours.begin_send(1 << 30)
    theirs.receive(MIB)
    ours.agent.wait_until_asleep()
    theirs.agent.end("kill")
    with pytest.raises((ConnectionResetError, BrokenPipeError)):
        ours.agent.result()


def check_reset(agents, end):
    ours, theirs = agents.busy_connection()
    ours.send(BLOCK)
    theirs.wait_for_rest()
    end(theirs)
    with pytest.raises(ConnectionResetError):
        ours.receive(1)


def test_closing_with_input_unread_resets(agents):
    check_reset(agents, lambda end: end.call("close"))


@pytest.mark.parametrize("how", ["exit", "kill"])
def test_dying_with_input_unread_resets(agents, how):
    check_reset(agents, lambda end: end.agent.end(how))


def test_what_was_written_is_read_before_that_reset(agents):
    ours, theirs = agents.busy_connection()
    for sender, receiver in (theirs, ours), (ours, theirs):
        sender.send(1000)
        receiver.wait_for_rest()
    theirs.agent.end("kill")
    ours.receive_rest()
    with pytest.raises(ConnectionResetError):
        ours.receive(1)


# ---- Peers ----


def test_different_users(agents):
    server = agents.server()
    listener = server.call("listen", agents.host.address, PORT)
    for user in 0, USER_ID + 1:
        if agents.host.mode == "link":
            agents.host.ring.chmod(0o666)
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        client = agents.client(login=agents.host.root, under=become)
        agents.warm_up(*agents.connect(server, listener, client))


def test_containers_that_share_only_the_network(agents):
    """Each is root of its own user namespace, and has its own /run and /dev/shm."""
    script = 'mount -t tmpfs none /run; mount -t tmpfs none /dev/shm; exec "$@"'
    container = ["unshare", "--map-root-user", "--mount", "--ipc", "--uts", "--pid"]
    container += ["--fork", "--mount-proc", "sh", "-ec", script, "sh"]
    server, client = agents.server(under=container), agents.client(under=container)
    ours, theirs = agents.busy_connection(server, client)
    exchange(ours, theirs, MIB)
    theirs.call("close")
    ours.receive_end()


def test_plain_clients_beside_accelerated_ones(agents):
    server = agents.server()
    listener = server.call("listen", "::", PORT)
    fast = agents.connect(server, listener, agents.client())
    fast6 = agents.connect(server, listener, agents.client(), agents.host.address6)
    remote = agents.plain(login=agents.host.site.remote)
    plain = [
        agents.connect(server, listener, agents.plain(), "127.0.0.1"),
        agents.connect(server, listener, agents.plain(program=agents.static), "::1"),
        agents.connect(server, listener, remote, HOST),
    ]
    for _ in range(10):
        for ends in fast, fast6, *plain:
            exchange(*ends)
    agents.warm_up(*fast)
    agents.warm_up(*fast6)


@only_local
@pytest.mark.parametrize("address", ["127.0.0.2", HOST, HOST6])
def test_any_local_address(agents, address):
    server = agents.server()
    listener = server.call("listen", address, PORT)
    agents.warm_up(*agents.connect(server, listener, agents.client(), address))


@only_local
@pytest.mark.peers
def test_the_firewall_decides(agents):
    server, client = agents.server(), agents.client()
    listener = server.call("listen", agents.host.address, PORT)
    ends = agents.connect(server, listener, client)
    agents.warm_up(*ends)
    rules = f"""table inet test {{ chain output {{
        type filter hook output priority 0
        tcp dport {PORT} tcp flags == syn reject with tcp reset
    }}; }}"""
    agents.host.root.run(["nft", rules])
    with pytest.raises(ConnectionRefusedError):
        client.call("connect", agents.host.address, PORT)
    exchange(*ends)


@only_local
@pytest.mark.peers
def test_ss_and_lsof_show_the_connection(agents):
    ours, theirs = agents.busy_connection()
    server, client = (
        f"127.0.0.1:{end.call('port', 'local')}" for end in (ours, theirs)
    )
    ss = agents.host.root.run(["ss", "-Htnp", "state", "established"]).stdout
    assert sorted(line.split()[2:4] for line in ss.splitlines()) == sorted(
        [[server, client], [client, server]]
    )
    assert ss.count('(("agent",') == 2
    lsof = agents.host.root.run(["lsof", "-nP", "-iTCP"]).stdout
    assert f"{server}->{client} (ESTABLISHED)" in lsof
    assert f"{client}->{server} (ESTABLISHED)" in lsof


# ---- POSIX AIO ----


@pytest.mark.parametrize("forked", [False, True], ids=["alone", "forked"])
def test_aio_takes_turns_with_plain_calls(agents, forked):
    ours, theirs = agents.busy_connection()
    if forked:
        parent, ours = ours, ours.held_by(ours.agent.child("fork"))
        parent.call("close")
        agents.warm_up(ours, theirs)
    theirs.send(BLOCK)
    ours.send(BLOCK)
    transfer(theirs, ours, MIB, receive="aio")
    transfer(ours, theirs, MIB, send="aio")
    for _ in range(10):
        exchange(ours, theirs)
    exchange(ours, theirs, MIB, send="aio", receive="aio")
    theirs.call("close")
    ours.receive_end("aio")
