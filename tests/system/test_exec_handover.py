"""A connection in full flow, with unread bytes in both directions, changes hands."""

import pytest
from agents import BLOCK, exchange, transfer
from harness import MIB, PORT
from lab.site import USER_ID

UNREAD = 40003


def leave_unread(ours, theirs):
    """Each end has read a part of what the other sent last."""
    for sender, receiver in (ours, theirs), (theirs, ours):
        sender.send(UNREAD)
        receiver.wait_for_rest()
        receiver.receive(1001)


def flow(ours, theirs):
    """Long enough for Sheaf to take the connection again, where it can."""
    for _ in range(20):
        exchange(ours, theirs)


def check_until_the_end(ours, theirs):
    """Nothing was lost, more can follow, and each direction can be ended."""
    exchange(ours, theirs, MIB)
    ours.call("shutdown")
    theirs.receive_end()
    transfer(theirs, ours, BLOCK)
    theirs.call("close")
    ours.receive_end()


# Each gives the connection to `program`, closes the old copy and returns the new end.


def by_fork(end, program):
    child = end.agent.child("fork")
    end.call("close")
    return end.held_by(child)


def by_daemon(end, program):
    return end.held_by(end.agent.become("daemon"))


def by_exec(end, program):
    return end.held_by(end.agent.become("exec", program))


def by_command(name):
    def hand_over(end, program):
        child = end.agent.child(name, program)
        end.call("close")
        return end.held_by(child)

    return hand_over


def as_stdin(name):
    def hand_over(end, program):
        child = end.agent.child(name, program, end.fd)
        end.call("close")
        if name == "inetd":
            child.call("close", 1)
        return end.held_by(child, 0)

    return hand_over


WAYS = {
    "fork": by_fork,
    "daemon": by_daemon,
    "exec": by_exec,
    "vfork": by_command("vfork"),
    "posix_spawn": by_command("spawn"),
    "system": by_command("system"),
    "inetd": as_stdin("inetd"),
    "posix_spawn_stdin": as_stdin("spawn"),
}


def by_scm_rights(end, receiver):
    """For a while the message alone holds the connection."""
    take = end.agent.give(end.fd, receiver)
    end.call("close")
    return end.held_by(receiver, take())


def prepare(agents, way, program, unread=True):
    """Returns the client's end, and the call that hands the server's over."""
    server = agents.server()
    # An older child, as in Node's cluster, has never held the connection.
    receiver = server.child("spawn", program) if way == "scm_rights" else None
    ours, theirs = agents.busy_connection(server)
    if unread:
        leave_unread(ours, theirs)
    if receiver:
        return theirs, lambda: by_scm_rights(ours, receiver)
    return theirs, lambda: WAYS[way](ours, program)


@pytest.mark.parametrize("way", [*WAYS, "scm_rights"])
def test_the_next_process_goes_on(agents, way):
    theirs, hand_over = prepare(agents, way, agents.program)
    check_until_the_end(hand_over(), theirs)


@pytest.mark.parametrize("way", ["fork", "daemon", "exec", "vfork", "scm_rights"])
def test_sheaf_carries_it_for_the_next_process_too(agents, way):
    theirs, hand_over = prepare(agents, way, agents.program, unread=False)
    ours = hand_over()
    assert ours.call("port", "local") == PORT
    assert ours.call("port", "peer") == theirs.call("port", "local")
    agents.warm_up(ours, theirs)
    check_until_the_end(ours, theirs)


@pytest.mark.parametrize("way", ["fork", "inetd"])
def test_a_client_hands_over_too(agents, way):
    theirs, ours = agents.busy_connection()
    leave_unread(ours, theirs)
    check_until_the_end(WAYS[way](ours, agents.program), theirs)


def test_both_ends_change_hands_again_and_again(agents):
    ends = agents.busy_connection()
    for way in "fork", "inetd", "exec":
        leave_unread(*ends)
        ends = [WAYS[way](end, agents.program) for end in ends]
        flow(*ends)
    check_until_the_end(*ends)


# ---- To a program that cannot load the library ----


@pytest.mark.parametrize("way", ["exec", "vfork", "posix_spawn_stdin", "system"])
def test_a_static_program_goes_on(agents, way):
    theirs, hand_over = prepare(agents, way, agents.static)
    check_until_the_end(hand_over(), theirs)


@pytest.fixture(params=["inetd", "scm_rights"])
def to_static(request, agents):
    return prepare(agents, request.param, agents.static)


def test_to_a_static_program_while_the_peer_writes(to_static):
    """It writes more than all buffers hold."""
    theirs, hand_over = to_static
    theirs.begin_send(12 * MIB)
    ours = hand_over()
    ours.receive_rest()
    theirs.agent.result()
    check_until_the_end(ours, theirs)


@pytest.mark.parametrize("how", ["read", "epoll"])
def test_to_a_static_program_while_the_peer_sleeps(to_static, how):
    theirs, hand_over = to_static
    theirs.receive(UNREAD - 1001, how)
    theirs.begin_receive(BLOCK, how)
    theirs.agent.wait_until_asleep()
    ours = hand_over()
    ours.receive_rest()
    ours.send(BLOCK)
    assert theirs.agent.result() == BLOCK
    check_until_the_end(ours, theirs)


def test_to_a_static_program_while_the_peer_is_stopped(to_static):
    theirs, hand_over = to_static
    theirs.agent.stop()
    ours = hand_over()
    ours.receive_rest()
    ours.send(BLOCK)
    theirs.agent.resume()
    check_until_the_end(ours, theirs)


@pytest.mark.parametrize("how", ["shutdown", "close", "exit", "kill"])
def test_to_a_static_program_after_the_peer_has_ended(to_static, how):
    theirs, hand_over = to_static
    theirs.receive_rest()
    if how in ("exit", "kill"):
        theirs.agent.end(how)
    else:
        theirs.call(how)
    ours = hand_over()
    ours.receive_rest()
    ours.receive_end()


# ---- Several processes hold it ----


@pytest.mark.parametrize("child_is", ["forked", "spawned", "static"])
def test_parent_and_child_take_turns(agents, child_is):
    parent, theirs = agents.busy_connection()
    leave_unread(parent, theirs)
    program = agents.static if child_is == "static" else agents.program
    command = ["fork"] if child_is == "forked" else ["spawn", program]
    child = parent.held_by(parent.agent.child(*command))
    for end in child, parent, child:
        end.receive(2003)
        end.send(2003)
    for end in [parent, child] * 10:
        exchange(end, theirs)
    leave_unread(child, theirs)
    child.agent.end()
    assert parent.agent.call("wait") == 0
    flow(parent, theirs)
    check_until_the_end(parent, theirs)


def test_one_process_reads_while_another_writes(agents):
    reader, their_writer = agents.busy_connection()
    writer = reader.held_by(reader.agent.child("fork"))
    their_reader = their_writer.held_by(their_writer.agent.child("fork"))
    for end in writer, their_writer:
        end.begin_send(8 * MIB)
    for end in reader, their_reader:
        end.begin_receive(8 * MIB)
    for end in writer, their_writer, reader, their_reader:
        assert end.agent.result() == 8 * MIB


def test_only_the_last_close_ends_it(agents):
    parent, theirs = agents.busy_connection()
    copy = parent.held_by(parent.agent, parent.call("dup"))
    child = parent.held_by(parent.agent.child("fork"))
    killed = parent.held_by(parent.agent.child("spawn", agents.program))
    child.agent.call("close", copy.fd)
    parent.call("close")
    exchange(killed, theirs)
    killed.agent.end("kill")
    exchange(copy, theirs)
    parent.agent.end()
    flow(child, theirs)
    child.send(BLOCK)
    child.call("close")
    theirs.receive_rest()
    theirs.receive_end()


def test_a_failed_exec_changes_nothing(agents):
    ours, theirs = agents.busy_connection()
    leave_unread(ours, theirs)
    with pytest.raises(FileNotFoundError):
        ours.agent.call("exec", agents.host.home / "missing")
    flow(ours, theirs)
    check_until_the_end(ours, theirs)


# ---- The process confines itself ----


def confine(agent, step):
    jail = agent.agents.host.home / "jail"
    jail.mkdir(exist_ok=True)
    arguments = {"chroot": [jail], "setuid": [USER_ID + 1], "seccomp": []}
    agent.call(step, *arguments[step])


@pytest.mark.parametrize("step", ["setuid", "chroot", "seccomp"])
def test_a_confined_process_goes_on(agents, step):
    root = agents.host.root
    server, client = agents.server(login=root), agents.client(login=root)
    ours, theirs = agents.busy_connection(server, client)
    leave_unread(ours, theirs)
    confine(server, step)
    check_until_the_end(ours, theirs)


@pytest.mark.parametrize("start", ["fork", "inetd"])
def test_a_child_confines_itself_as_that_of_sshd_does(agents, start):
    root = agents.host.root
    server, client = agents.server(login=root), agents.client(login=root)
    ours, theirs = agents.busy_connection(server, client)
    leave_unread(ours, theirs)
    parent = ours.held_by(server, ours.call("dup"))
    child = WAYS[start](ours, agents.program)
    for step in "chroot", "setuid", "seccomp":
        confine(child.agent, step)
    flow(child, theirs)
    theirs.send(UNREAD)
    child.receive(1001)
    child.send(UNREAD)
    child.agent.end()
    assert server.call("wait") == 0
    flow(parent, theirs)
    check_until_the_end(parent, theirs)
