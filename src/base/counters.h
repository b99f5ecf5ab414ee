/* This header lists a stack's counters: every payload copy, every drop, and other events. */
#ifndef BASE_COUNTERS_H
#define BASE_COUNTERS_H

#include <stddef.h>
#include <stdint.h>

/* In bytes. */
#define COPY_REASONS(X)                                                                \
    X(SEND, "send")                 /* a plain send, into the send queue */            \
    X(RECEIVE, "receive")           /* out of the receive queue */                     \
    X(PLACE, "place")               /* from a link straight into a posted read */      \
    X(KEEP, "keep")                 /* out of borrowed memory, because it must wait */ \
    X(BOUNCE, "bounce")             /* into memory that the link's peer can read */    \
    X(DEFRAGMENT, "defragment")     /* to fit a link's limits */                       \
    X(RESCUE, "rescue")             /* out of a posted read that it was not for */     \
    X(FORWARD, "forward")           /* from one link into the region of another */     \
    X(GRANT, "grant")               /* by the hypervisor, out of a frontend's pages */ \
    X(RECEIVE_RING, "receive_ring") /* into a peer's receive ring */                   \
    X(INLINE, "inline")             /* a small payload, to lie behind its headers */

/* In frames. */
#define DROP_REASONS(X)                         \
    X(NO_MEMORY, "no_memory")                   \
    X(LINK_DOWN, "link_down")                   \
    X(LINK_FULL, "link_full")                   \
    X(LINK_ERROR, "link_error")                 \
    X(TOO_BIG, "too_big")                       \
    X(BAD_OFFLOAD, "bad_offload")               \
    X(BAD_SLOT, "bad_slot")                     \
    X(IMPAIR_LOSS, "impair_loss")               \
    X(IMPAIR_QUEUE, "impair_queue")             \
    X(BAD_FRAME, "bad_frame")                   \
    X(BAD_IP, "bad_ip")                         \
    X(BAD_CHECKSUM, "bad_checksum")             \
    X(NOT_FOR_US, "not_for_us")                 \
    X(UNKNOWN_PROTOCOL, "unknown_protocol")     \
    X(NO_ROUTE, "no_route")                     \
    X(NO_NEIGHBOUR, "no_neighbour")             \
    X(NO_PORT, "no_port")                       \
    X(HOP_LIMIT, "hop_limit")                   \
    X(MARTIAN, "martian")                       \
    X(SOURCE_ROUTE, "source_route")             \
    X(BAD_EXTENSION, "bad_extension")           \
    X(BAD_ARP, "bad_arp")                       \
    X(BAD_ICMP, "bad_icmp")                     \
    X(ICMP_IGNORED, "icmp_ignored")             \
    X(NEIGHBOUR_FULL, "neighbour_full")         \
    X(BAD_FRAGMENT, "bad_fragment")             \
    X(FRAGMENT_DUPLICATE, "fragment_duplicate") \
    X(FRAGMENT_OVERLAP, "fragment_overlap")     \
    X(REASSEMBLY_FULL, "reassembly_full")       \
    X(REASSEMBLY_TIMEOUT, "reassembly_timeout") \
    X(NO_SOCKET, "no_socket")                   \
    X(BAD_UDP, "bad_udp")                       \
    X(UDP_FULL, "udp_full")                     \
    X(BAD_TCP, "bad_tcp")                       \
    X(TCP_BACKLOG, "tcp_backlog")               \
    X(TCP_OUT_OF_WINDOW, "tcp_out_of_window")   \
    X(TCP_OLD_TIMESTAMP, "tcp_old_timestamp")   \
    X(TCP_UNEXPECTED, "tcp_unexpected")         \
    X(TCP_REASSEMBLY_FULL, "tcp_reassembly_full")

/*
 * Three names concern direct placement by a device: `bytes_landed` were written straight into a
 * posted read, `bytes_backed_up` were saved from its buffer first, and `aim_misses` counts wrong
 * flow predictions. `frames_express` took the switch's fast path, `frames_parallel` were forwarded
 * while it used several threads, and a station is an entry of the bridge's forwarding database.
 */
#define EVENTS(X)                                     \
    X(BYTES_SENT, "bytes_sent")                       \
    X(BYTES_RECEIVED, "bytes_received")               \
    X(FRAMES_SENT, "frames_sent")                     \
    X(FRAMES_RECEIVED, "frames_received")             \
    X(FRAME_BYTES_SENT, "frame_bytes_sent")           \
    X(FRAME_BYTES_RECEIVED, "frame_bytes_received")   \
    X(LARGE_FRAMES_SENT, "large_frames_sent")         \
    X(LARGE_FRAMES_RECEIVED, "large_frames_received") \
    X(SOFTWARE_SEGMENTS, "software_segments")         \
    X(SOFTWARE_CHECKSUMS, "software_checksums")       \
    X(BYTES_LANDED, "bytes_landed")                   \
    X(BYTES_BACKED_UP, "bytes_backed_up")             \
    X(AIM_MISSES, "aim_misses")                       \
    X(SEGMENTS_COALESCED, "segments_coalesced")       \
    X(WIRED_HITS, "wired_hits")                       \
    X(WIRED_MISSES, "wired_misses")                   \
    X(GRANT_WAITS, "grant_waits")                     \
    X(GRANT_COPY_BATCHES, "grant_copy_batches")       \
    X(MULTI_SLOT_SENT, "multi_slot_sent")             \
    X(MULTI_SLOT_RECEIVED, "multi_slot_received")     \
    X(MULTICAST_FILTERED, "multicast_filtered")       \
    X(ADDRESS_CONFLICTS, "address_conflicts")         \
    X(AUTOCONF_REFUSALS, "autoconf_refusals")         \
    X(NEIGHBOUR_FAILURES, "neighbour_failures")       \
    X(NEIGHBOUR_EVICTIONS, "neighbour_evictions")     \
    X(PACKETS_ROUTED, "packets_routed")               \
    X(FRAMES_FLOODED, "frames_flooded")               \
    X(FRAMES_EXPRESS, "frames_express")               \
    X(FRAMES_PARALLEL, "frames_parallel")             \
    X(STATION_MOVES, "station_moves")                 \
    X(STATIONS_REFUSED, "stations_refused")           \
    X(FRAGMENTS_SENT, "fragments_sent")               \
    X(REASSEMBLED, "reassembled")                     \
    X(ICMP_ERRORS_SENT, "icmp_errors_sent")           \
    X(ICMP_ERRORS_RECEIVED, "icmp_errors_received")   \
    X(ICMP_RATE_LIMITED, "icmp_rate_limited")         \
    X(PATH_MTU_LOWERED, "path_mtu_lowered")           \
    X(TCP_RETRANSMITS, "tcp_retransmits")             \
    X(TCP_TIMEOUTS, "tcp_timeouts")                   \
    X(TCP_TAIL_PROBES, "tcp_tail_probes")             \
    X(TCP_WINDOW_PROBES, "tcp_window_probes")         \
    X(TCP_BYTES_LOST, "tcp_bytes_lost")               \
    X(TCP_CHALLENGES, "tcp_challenges")               \
    X(TCP_COOKIES_SENT, "tcp_cookies_sent")           \
    X(TCP_COOKIES_ACCEPTED, "tcp_cookies_accepted")

#define AS_COPY(name, text) COPY_##name,
#define AS_DROP(name, text) DROP_##name,
#define AS_EVENT(name, text) EVENT_##name,

enum copy_reason {
    COPY_REASONS(AS_COPY) COPY_REASON_COUNT
};

enum drop_reason {
    DROP_REASONS(AS_DROP) DROP_REASON_COUNT
};

enum event {
    EVENTS(AS_EVENT) EVENT_COUNT
};

struct counters {
    uint64_t copied[COPY_REASON_COUNT];
    uint64_t dropped[DROP_REASON_COUNT];
    uint64_t events[EVENT_COUNT];
};

/* Events, then "copy.*", then "drop.*". Returns the name, or NULL past the last. */
const char *counters_read(const struct counters *counters, size_t index, uint64_t *value);
void counters_add(struct counters *total, const struct counters *more);
uint64_t counters_total_copied(const struct counters *counters);
uint64_t counters_total_dropped(const struct counters *counters);

#endif
