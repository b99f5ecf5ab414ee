/*
 * What a link knows about its peer, and how that reaches TCP. Over a wire, only a timeout can tell
 * a slow peer from a dead one. Our links know more, because the peer is a process, a virtual
 * machine or a device whose socket or file we hold.
 *
 * Paused. The peer exists but takes no frames, as after Ctrl-Z. Sending starts a timer (link.c)
 * that asks the driver's `waits_for_peer`. Two checks in a row without progress set `peer_paused`.
 * TCP looks at that only when one of its timers expires (net_path_is_paused() in tcp/timer.c), and
 * then does not count the timeout. When the peer resumes, the `paused` upcall leads to
 * PEER_RESUMED, and connections retransmit without their backoff.
 *
 * Gone. The driver delivers the peer's last frames, then calls link_lose_peer(), which sets
 * `lost_peer`. The stack hears of it through the `changed` upcall, and calls net/peer_state.c
 * between two frames. If the peer was a host, PEER_GONE resets its connections at once. If it was a
 * switch, they wait SWITCH_RESTART_WAIT for it to return before PEER_CUT_OFF resets them.
 *
 * Replaced. A link that comes up while connections wait sends them PEER_RETURNED. Each sends a
 * probe, which a host that has restarted in the meantime answers with a reset. A guest that stops
 * and starts its device is treated alike. If a host takes a switch's place, they are reset.
 *
 * Hosts behind a switch or a gateway are reported in peer status messages (wire/peer_status.h),
 * which net/peer_state.c turns into the same events. tcp/peer_state.c acts on all of them.
 */
#ifndef LINK_PEER_H
#define LINK_PEER_H

#include "base/runtime.h"

/* How long connections outlive a switch that they pass through, so that it can be restarted. */
#define SWITCH_RESTART_WAIT (5 * SECOND)

/* While a peer is paused, the layer above is told so this often. */
#define LINK_PAUSE_REPORT_INTERVAL SECOND

enum link_peer {
    LINK_PEER_UNKNOWN, /* there is none, or the driver cannot tell when it goes */
    LINK_PEER_SWITCH,  /* it only forwards, so connections may outlive it */
    LINK_PEER_HOST,    /* it is the other end of the connections, which end when it does */
};

struct peer_check {
    struct timer timer;
    uint64_t progress; /* at the latest check */
    bool waited;       /* at the latest check */
};

#endif
