"""The chapters of the page: five findings of older stacks, and Sheaf's own jobs."""

from dataclasses import dataclass
from enum import Enum


@dataclass(frozen=True)
class Chapter:
    title: str
    claim: str
    origin: str = ""  # of a finding, like the next
    figures: str = ""


class Topic(Enum):
    MAIN_JOB = Chapter(
        "The main job",
        "Moving a stream from one process to another, or to and from the kernel.",
    )
    LOCAL = Chapter(
        "Local services",
        "Unmodified programs under `sheaf exec` without a link, beside the kernel's "
        "loopback device. CPU a request is the time of both programs together.",
    )
    GATEWAY = Chapter(
        "The gateway",
        "The network that `sheaf run` gives a command, beside other rootless networks.",
    )
    GUESTS = Chapter(
        "Virtual machines",
        "The vhost-user backend, driven natively, since an emulated guest says nothing "
        "about speed.",
    )
    SURVEY = Chapter(
        "Everything else",
        "The remaining links, subcommands and calls, each beside its nearest peer.",
    )
    DEVICE_LIMITS = Chapter(
        "Buffers and device limits",
        "A device takes only so many segments, of a bounded size, and none that "
        "crosses a page. Cutting large buffers to fit should cost descriptors, not "
        "copies. Grants are scarce, so they are taken for what is in flight, not for "
        "what might be.",
        "OpenBSD's xnf and em drivers, 2016",
        "Buffers that crossed pages broke Xen's transmit path, and slowed three "
        "network cards from 946, 642 and 422 Mb/s to 200, 10 and 10. A table of 32 "
        "pages of grants, at four a slot, was enough for about 9 interfaces.",
    )
    SCATTER_GATHER = Chapter(
        "Scatter-gather on a paravirtual link",
        "Once both ends agree that a packet may span several slots, a link can carry "
        "jumbo frames and TSO, and the cost of a packet is spread over more bytes.",
        "Xen, 2006",
        "779 Mb/s at the usual MTU, 2,816 at 16436 and 4,410 at 60040. The loopback "
        "device gave 5,508 and 8,509 at those two, so the link reached 52% of it.",
    )
    HEADROOM = Chapter(
        "Writable headroom",
        "A buffer with one owner lends the space before its data; a shared one never "
        "does. A forwarded packet then gets its new header in place, and leaves in one "
        "descriptor.",
        "FreeBSD, 2001",
        "Forwarding of 64-byte packets rose from 80,000 to 125,000 a second.",
    )
    SEND_PATH = Chapter(
        "The send path on long fat pipes",
        "Neither appending nor sending may walk the queue, or each packet costs more "
        "as the window grows. Data is cut once and lent to the device, at best "
        "straight from the application's buffer.",
        "FreeBSD, 2003",
        "At 1 Gb/s and 22 ms the rate rose from 19,000 to 32,000 packets a second, but "
        "took 35 s to get there. At 2 ms it fell from 51,000 to 35,000 after 8 s.",
    )
    PLACEMENT = Chapter(
        "Direct data placement",
        "When reads are posted before the data arrives, the payload can land in them. "
        "Two are armed at once, and the two buffers used last stay wired.",
        "FreeBSD with Chelsio cards, 2016",
        "Receiving 40 Gb/s at MTU 1500 took 190% of a CPU, 110% with offload, 30% with "
        "placement into 2 x 64 KiB and 5% into 2 x 1 MiB. A network card did that "
        "work; here a CPU does, so the whole machine's load is always shown.",
    )
    CONNECTIONS = Chapter(
        "Connections", "What one exchange, one connection and very many of them cost."
    )
    PATHS = Chapter(
        "Bad paths", "TCP beside Linux's where packets are lost, reordered or queued."
    )
