"""Both ends of the ring on real Xen, against Linux's xen-netfront and xen-netback.

The guest has interface 0 from the toolstack. Sheaf's backend adds interface 100.
"""

import json
import re


import pytest

from domains import (
    ADDRESSES,
    LINUX,
    MEBIBYTES,
    SHEAF,
    SHEAF6,
    Ends,
    Job,
    assert_kernels_content,
    eventually,
    holds,
    make_data,
    ping,
)
from harness import MIB, PORT, line
from lab import Lab
from lab.xen import Xen

DEVICES = "/sys/bus/xen/devices"
DRIVER = "/sys/bus/xen/drivers/vif"
GUEST_MAC = "00:16:3e:00:00:01"
LOAD = "[ -d /sys/module/xen_netfront ] || modprobe xen-netfront"
UNLOAD = (
    f"for vif in {DRIVER}/vif-*; do echo ${{vif##*/}} >{DRIVER}/unbind; done; "
    "rmmod xen-netfront"
)
RELOAD = f"{UNLOAD} && modprobe xen-netfront"
LEFT = line("is down: the peer closed the link")
BACK = line("is up")
# What `sheaf switch` says up to its first connection.
CAME = f"({line('(routing:|bridging:|carries an MTU)')})*{BACK}"


@pytest.fixture(scope="module")
def dom0(binary, packages, tmp_path_factory):
    with Lab() as lab:
        folder = tmp_path_factory.mktemp("xen")
        yield Xen(lab.namespace(), packages, folder, [binary]).wait_for_boot()


@pytest.fixture(scope="module")
def guest(dom0):
    guest = dom0.new_guest()
    dom0.run(f"xl network-attach {guest.id} mac={GUEST_MAC}")
    yield guest
    assert_kernels_content(dom0, guest)


@pytest.fixture(scope="module")
def digests(dom0, guest):
    return {dom0: make_data(dom0), guest: make_data(guest)}


@pytest.fixture(autouse=True)
def end_jobs():
    """One that a failed test left would answer the next."""
    yield
    while Job.unfinished:
        job = Job.unfinished.pop()
        script = f"kill {job.pid}; {eventually(f'! kill -0 {job.pid}')}"
        print(job.place.run(f"{script}; cat {job.folder}/errors", check=False).stdout)


def backend_ends(place, guest, digest=None):
    return Ends(
        sheaf=place,
        link=f"xen-back:{guest.id}",
        digest=digest,
        linux=guest,
        device=f"{DEVICES}/vif-100/net/*",
        is_there=holds(f"{DEVICES}/vif-100/state", "Connected"),
    )


def keys_of(dom0, guest):
    """Those that a backend of Sheaf's may have made."""
    return dom0.run(
        f"xenstore-ls -f | grep -E 'sheaf|/{guest.id}/device/vif/1..'", check=False
    ).stdout


def grants_in_use(dom0, guest):
    return dom0.grant_table(guest)[1:]


@pytest.fixture
def backend(dom0, guest, digests):
    guest.run(LOAD)
    return backend_ends(dom0, guest, digests[dom0])


@pytest.fixture
def frontend(dom0, guest, digests):
    guest.run(f"{LOAD}; [ ! -e {DRIVER}/vif-0 ] || echo vif-0 >{DRIVER}/unbind")
    device = f"vif{guest.id}.0"
    dom0.run(f"exec ip neigh flush dev {device}")
    return Ends(
        sheaf=guest,
        link="xen-front:0",
        digest=digests[guest],
        linux=dom0,
        device=device,
        is_there=holds(f"/sys/class/net/{device}/carrier", 1),
    )


@pytest.fixture(params=["backend", "frontend"])
def ends(request):
    return request.getfixturevalue(request.param)


def refusal(place, link, prefix=""):
    result = place.run(f"{prefix} sheaf nc -l {PORT} --link {link}", check=False)
    assert result.status in (1, 2) and re.fullmatch(line("; "), result.stdout)
    return result.stdout


# ---- The backend ----


def test_backend_uses_both_queues_and_their_split_channels(backend, guest):
    def events():
        lines = guest.run("grep vif100- /proc/interrupts").stdout.splitlines()
        return {each[-1]: int(each[1]) + int(each[2]) for each in map(str.split, lines)}

    job = backend.serve()
    backend.reach()
    before = events()
    # Each connection is a flow of its own, and is refused.
    guest.run(f"for port in $(seq 16); do nc -w 60 {SHEAF} $port; done; true")
    after = events()
    assert sorted(after) == [f"vif100-q{n}-{way}" for n in "01" for way in ("rx", "tx")]
    assert all(after[name] > before[name] for name in after), (before, after)
    assert job.stat()["links"][0]["ring"]["slots"] == 2 * 256
    job.stop(stderr=CAME)


def test_backend_survives_a_reload_and_leaks_no_grant(backend, dom0, guest):
    idle = grants_in_use(dom0, guest)
    job = backend.serve(f"guest-mac={GUEST_MAC[:-1]}2")
    address = backend.reach(then="cat /sys/class/net/$device/address").stdout
    assert address == f"{GUEST_MAC[:-1]}2\n"
    assert len(grants_in_use(dom0, guest)) == len(idle) + 4
    guest.run(f"{RELOAD} max_queues=1")
    backend.reach()
    assert job.stat()["links"][0]["ring"]["slots"] == 256
    guest.run(RELOAD)
    backend.reach()
    job.stop(stderr=f"{CAME}{LEFT}{BACK}{LEFT}{BACK}")
    assert len(grants_in_use(dom0, guest)) == len(idle)
    assert not keys_of(dom0, guest)
    assert guest.run(f"ls {DEVICES} | grep vif").stdout == "vif-0\n"


def test_backend_takes_over_from_one_that_was_killed(backend, dom0, guest):
    job = backend.serve()
    backend.reach()
    job.stop(137, CAME, how="KILL")
    assert keys_of(dom0, guest)
    job = backend.serve()
    guest.run(ping(SHEAF, 1472))

    second = Job(dom0, f"switch --route --link {backend.link},addr=198.51.100.1/24")
    guest.run(eventually(holds(f"{DEVICES}/vif-101/state", "Connected")))
    second.stop(stderr=CAME)
    guest.run(ping(SHEAF))
    job.stop(stderr=CAME)
    assert not keys_of(dom0, guest)


@pytest.fixture
def tap(dom0, guest):
    dom0.run(f"ip address flush dev vif{guest.id}.0")
    dom0.run(f"tunctl -t tap0 && ifconfig tap0 {SHEAF} netmask 255.255.255.0 up")
    yield "tap:tap0"
    dom0.run("ip link delete tap0")


def test_backend_bridges_and_outwaits_a_pause(backend, dom0, guest, tap):
    job = Job(dom0, f"switch --link {backend.link} --link {tap}")
    backend.reach()

    # More frames than the guest has buffers for.
    dom0.run(
        f"{ping(LINUX)}; xl pause {guest.id}; "
        f"ping -q -c 12 -i .05 -W 1 -s 60000 {LINUX}; sleep 1"
    )
    stat = job.stat()
    dom0.run(f"xl unpause {guest.id} && {ping(LINUX, 60000)}")
    assert not stat["counters"].get("drop.link_full")
    assert all(link["up"] for link in stat["links"])
    assert any(link["queued"] for link in stat["links"])
    job.stop(stderr=CAME)


def test_gateway_is_the_guests_network(backend, dom0, guest):
    dom0.run(
        "echo nameserver 127.0.0.1 >/etc/resolv.conf; "
        f"nc -l -p {PORT} -e cat /tmp/part >/dev/null 2>&1 &"
    )
    job = Job(dom0, f"gateway --host-port {PORT} --link {backend.link}")
    guest.run(f"{eventually(backend.is_there)} && {RELOAD}")
    said = guest.run(
        f"{eventually(backend.is_there)}; device=$(basename {backend.device}); "
        "ip link set $device up && udhcpc -qn -T 2 -t 30 -i $device -s /bin/true && "
        "ip address add 10.0.2.100/24 dev $device && "
        f"nc 10.0.2.2 {PORT} -e dd of=/tmp/part bs=1M; "
        "md5sum /tmp/part"
    ).stdout
    assert "lease of 10.0.2.100 obtained" in said
    assert dom0.run("md5sum /tmp/part").stdout in said
    status = dom0.run(f"cat /proc/{job.pid}/status").stdout
    assert re.search(r"Threads:\s+1\n.*CapEff:\s+0+\n.*Seccomp:\s+2\n", status, re.S)
    job.stop(stderr=LEFT)
    assert not keys_of(dom0, guest)


def test_a_driver_domain_serves_a_guest_and_survives_its_death(dom0, guest):
    mortal = dom0.new_guest()
    mortal.run("modprobe xen-netfront")
    ends = backend_ends(guest, mortal)
    cure = re.search("in dom0, run '(.*)'", refusal(guest, ends.link))
    dom0.run(cure[1])
    job = ends.serve("mtu=9000")
    ends.reach(9000, then=ping(SHEAF, 8972))

    # A domain lingers for as long as another maps its pages.
    dom0.run(f"xl destroy {mortal.id} && {eventually(f'! xl list {mortal.id}')}")
    assert not keys_of(dom0, mortal)
    assert not job.stat()["links"][0]["up"]
    job.stop(stderr=CAME + line("is down: the guest is gone"))


def test_backend_says_what_is_wrong(dom0, guest):
    link = f"xen-back:{guest.id}"
    assert re.search("no domain 999; .*xl list", refusal(dom0, "xen-back:999"))
    assert "domain 0 is this one" in refusal(dom0, "xen-back:0")
    dom0.run("echo nobody:x:65534:65534::/:/bin/sh >/etc/passwd; chmod 755 /")
    said = refusal(dom0, f"{link}'", "su nobody -c 'PATH=/usr/bin")
    assert "Permission denied; run as root" in said
    said = refusal(guest, "xen-back:999", "rmmod xen-gntdev;")
    assert "run 'modprobe xen-gntdev'" in said
    guest.run("modprobe xen-gntdev")
    assert not keys_of(dom0, guest)


# ---- The frontend ----


def test_frontend_reconnects_and_leaks_no_grant(frontend, dom0, guest):
    job = frontend.serve()
    frontend.reach()
    assert "another Sheaf link holds" in refusal(guest, frontend.link)

    dom0.run(f"xl network-detach {guest.id} 0")
    dom0.run(f"xl network-attach {guest.id} mac={GUEST_MAC}")
    # The kernel's driver takes the new interface, and Sheaf waits for it to let go.
    is_taken = (
        f"[ -e {DRIVER}/vif-0 ] && {holds(f'{DEVICES}/vif-0/state', 'Connected')}"
    )
    guest.run(f"{eventually(is_taken)} && echo vif-0 >{DRIVER}/unbind")
    frontend.reach()
    size, *busy = dom0.grant_table(guest)
    job.stop(137, f"{CAME}{LEFT}({line('is (up|down)')})*{BACK}", how="KILL")

    # Had a run left its grants behind, Xen's table would have to grow.
    for _ in range(2):
        job = frontend.serve()
        frontend.reach()
        job.stop(stderr=CAME)
    size_after, *idle = dom0.grant_table(guest)
    assert (size_after, len(idle)) == (size, len(busy) - 2)


def test_perf_sends_in_place_from_frontend_to_backend(frontend, dom0, guest):
    """Sheaf is at both ends, which use none of their extensions on Xen."""
    guest.run(f"{UNLOAD}; true")
    server = Job(dom0, f"perf -s -1 --link xen-back:{guest.id},{ADDRESSES}")
    guest.run(eventually("xenstore-read device/vif/100/state"))
    client = f"perf -c {SHEAF} -n 8M --verify -J --link xen-front:100,addr={LINUX}/24"
    report = json.loads(Job(guest, client).finish(stderr="(.*waiting.*\n)?"))
    server.finish(stderr=f"({LEFT})?")
    counters = report["end"]["sheaf"]["counters"]
    assert counters["large_frames_sent"] > 0
    assert counters.get("copy.bounce", 0) + counters.get("copy.defragment", 0) < 16384
    assert not keys_of(dom0, guest)


def test_frontend_says_what_is_wrong_and_gives_the_interface_back(frontend, guest):
    link = frontend.link
    assert "no interface 7; " in refusal(guest, "xen-front:7")
    said = refusal(guest, link, "rmmod xen-gntalloc;")
    assert "run 'modprobe xen-gntalloc'" in said
    said = refusal(guest, link, "modprobe xen-gntalloc limit=500;")
    guest.run(f"echo 1024 >{re.search('/sys/module/.*', said)[0]}")
    said = refusal(guest, link, "mkdir /away; mv /lib/*/libxengnttab* /away;")
    assert "install libxenstore4, libxenevtchn1 and libxengnttab1" in said
    guest.run("sheaf --version && mv /away/* /lib/x86_64-linux-gnu")

    job = Job(guest, f"nc -l {PORT} --link {link},addr={SHEAF}/24,csum=off")
    said = frontend.reach(then=f"ip neigh && nc {SHEAF} {PORT}").stdout
    assert GUEST_MAC in said
    job.finish()
    guest.run(
        f"echo vif-0 >{DRIVER}/bind; {eventually(f'[ -d {DEVICES}/vif-0/net ]')}; "
        f"device=$(ls {DEVICES}/vif-0/net); ip link set $device up; "
        f"ip address add {SHEAF}/24 dev $device"
    )
    frontend.reach()
    cure = re.search("xen-netfront holds .* run '(.*)'", refusal(guest, link))
    guest.run(cure[1])
    job = frontend.serve()
    frontend.reach()
    job.stop(stderr=CAME)


# ---- Both roles ----


@pytest.mark.parametrize(
    "mtu, options, address",
    [
        (1500, "", SHEAF),
        (9000, "", SHEAF),
        (1500, "", SHEAF6),
        (9000, "tso=off", SHEAF),
        (1500, "sg=off", SHEAF),
        (9000, "sg=off", SHEAF),
    ],
)
def test_pings_and_data_cross_intact(ends, mtu, options, address):
    gathers = options != "sg=off"
    linux_mtu = mtu if gathers else 1500
    counters = ends.exchange(
        f"mtu={mtu},{options}", linux_mtu, address, pings=(56, 1472, 8972)
    )

    assert counters["bytes_sent"] == counters["bytes_received"] == MEBIBYTES * MIB
    for way in ("sent", "received"):
        assert (counters[f"large_frames_{way}"] > 0) == (not options)
        if not options or linux_mtu == 9000:
            assert counters[f"multi_slot_{way}"] > MEBIBYTES * 4
    if not gathers:
        assert counters["multi_slot_sent"] == 0
    if linux_mtu == 9000:
        assert counters["reassembled"] == counters["fragments_sent"] == 0
    if not options:
        assert counters["software_segments"] == 0
    for reason in ("bad_slot", "bad_offload", "bad_checksum", "link_error", "too_big"):
        assert counters[f"drop.{reason}"] == 0

    if ends.link.startswith("xen-back"):
        assert counters["copy.grant"] > MEBIBYTES * MIB
        frames = counters["frames_sent"] + counters["frames_received"]
        assert 0 < counters["grant_copy_batches"] < frames
    elif gathers:
        # Only the answers to the pings were not in granted pages.
        assert counters["copy.send"] == counters["copy.defragment"] == 0
        assert counters["copy.bounce"] < 16384


def test_checksums_in_software(ends):
    job = ends.serve("csum=off", f"nc -l {PORT}")
    ends.reach(then=f"nc {SHEAF} {PORT} -e sh -c 'cat; seq 2000'")
    assert job.finish().split() == [str(number + 1) for number in range(2000)]
