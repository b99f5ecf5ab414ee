/*
 * The state that this folder's files share.
 *
 * An outlet is one socket of the host's, never connected. It serves one port of a guest, whatever
 * the number of its peers, so that all of them see the same host port (RFC 4787). A talk is the
 * flow between that port and one peer: it has its own verdict, and only the peer of a talk gets
 * through to the guest. A ping's identifier serves as the guest's port, and its peer has port 0.
 */
#ifndef GATEWAY_UDP_STATE_H
#define GATEWAY_UDP_STATE_H

#include "api/links.h"
#include "api/transparent.h"
#include "base/hash_table.h"
#include "gateway/host/network_monitor.h"
#include "gateway/host/socket.h"
#include "gateway/policy/policy.h"
#include "gateway/udp/expiry_list.h"
#include "gateway/udp/nat.h"
#include "netlink/host_routes.h"

/* Of all guests' outlets: Linux has 28,232 ephemeral ports, and the host needs some itself. */
#define HOST_PORTS_MAX 16384

/* Of each guest. */
#define BINDINGS_MAX 8192   /* or half of the descriptors that the process may have */
#define UDP_FLOWS_MAX 16384 /* outbound, and as many inbound */
#define REFUSALS_MAX 1024

#define UDP_FLOW_SHORT_LIFETIME (30 * SECOND)
#define UDP_FLOW_LIFETIME (180 * SECOND)
#define UDP_FLOW_PROTECTION (30 * SECOND)
#define REFUSAL_LIFETIME (2 * SECOND)   /* from the verdict, however often it is used */
#define GROUP_ANSWER_TIME (30 * SECOND) /* from the latest datagram to the group */

/* What is kept of loopback clients' first datagrams: see fallback.c. */
#define FALLBACK_TIME (3 * SECOND)
#define FALLBACK_BYTES (4 * MIB) /* of each guest */
#define FALLBACK_BYTES_PER_FLOW MIB
#define FALLBACK_OVERHEAD (2 * KIB) /* what each counts beyond its length */

#define USUAL_MTU 1500 /* Ethernet's */
#define JUMBO_MTU 9216 /* the most that its switches commonly take */
#define TOO_LONG_DELAY (100 * MILLISECOND)

/*
 * Waking us for each datagram of a stream costs more than carrying it, and makes no trains. So
 * after a streak of small ones, close together and with none the other way, we look less often.
 */
#define STREAM_LENGTH_MAX (2 * KIB)
#define STREAM_GAP (50 * MICROSECOND)
#define STREAM_DATAGRAMS_MIN 32
#define STREAM_POLL_INTERVAL (100 * MICROSECOND)

struct burst {
    uint64_t latest;
    size_t count;
};

/* Returns whether they make a stream. A count of 0 ends the streak. */
static inline bool burst_add(struct burst *burst, size_t count)
{
    const uint64_t now = sheaf_now();
    burst->count = now - burst->latest < count * STREAM_GAP ? burst->count + count : 0;
    burst->latest = now;
    return burst->count >= STREAM_DATAGRAMS_MIN;
}

struct nat_binding {
    struct table_node entry;    /* by `owner` and `guest` */
    struct table_node by_port;  /* unless it is for ping */
    struct expiry_entry expiry; /* unused if it is published */
    struct nat *nat;
    struct sheaf_endpoint guest; /* if published, only the port */
    struct sheaf_endpoint host;  /* what the socket is bound to, unless it is for ping */
    unsigned device;             /* likewise, or 0 */
    uint8_t protocol;            /* enum flow_protocol */
    uint8_t family;              /* enum family, of the socket */
    bool uses_outbound;          /* to a way out, from which it may not reach the loopback */
    bool is_published;
    bool is_dual_stack;
    uint8_t loopback_leads_to[FAMILY_COUNT]; /* the guest's family, by the client's */
    uint8_t fragmenting[FAMILY_COUNT];       /* enum fragmenting: what the socket is set to */
    bool is_held;                            /* it stays even without talks */
    int fd;
    struct sheaf_watch *watch;
    struct link_waiter waiter;
    struct timer poll_timer; /* takes the place of the watch during a stream */
    struct burst incoming;
    struct burst outgoing;
    struct list flows;
    struct udp_flow *latest_unanswered; /* the latest to send of those that were never answered */
    struct udp_flow *latest_multicast;  /* the latest to send to a group */
};

enum udp_flow_kind {
    UDP_FLOW_OUTBOUND,
    UDP_FLOW_INBOUND,
    UDP_FLOW_REFUSED, /* a verdict that is remembered; its flow has ended, and it has no outlet */
    UDP_FLOW_KIND_COUNT,
};

struct udp_flow {
    struct flow record; /* for the policy and the log */
    struct table_node by_guest;
    struct table_node by_host;
    struct list_node node; /* among its outlet's */
    struct expiry_entry expiry;
    uint64_t opened;
    struct nat *nat;
    struct nat_binding *binding;
    uint8_t kind; /* enum udp_flow_kind */
    bool was_answered;
    bool uses_outbound;
    bool is_to_group;            /* multicast or broadcast */
    bool is_broadcast;           /* known only once the host has refused it as one */
    bool sends_from_local;       /* and not from the address that the host's routes choose */
    uint16_t gso_refused_length; /* if not 0, the host sends no train of datagrams this long */
    int error;                   /* the refusal, or the latest since an answer */
    struct sheaf_endpoint apparent_peer; /* the peer as the guest sees it */
    struct sheaf_endpoint remote;        /* and as the host does */
    uint32_t remote_scope;
    struct sheaf_address local; /* at a published port: the host's address that the peer used */
    struct net_path path;       /* to the guest */
    struct fallback *fallback;  /* or NULL */
    struct {
        struct timer timer;
        uint32_t mtu;
        uint32_t count;
    } too_long; /* datagrams whose errors are delayed */
};

enum fragmenting {
    FRAGMENTING_UNSET,
    FRAGMENTING_ALLOWED,
    FRAGMENTING_FORBIDDEN,
    /*
     * Linux sets DF on whatever fits its link, and fragments the rest. So a datagram may have DF
     * only because the guest's link is wider than the host's.
     */
    FRAGMENTING_UNKNOWN,
};

/* What of a datagram's IP header is passed on. */
struct header_fields {
    uint8_t hop_limit;
    uint8_t traffic_class;
    uint8_t fragmenting; /* enum fragmenting */
};

/* Datagrams of one talk that wait for the end of the loop's round, to share a system call. */
struct send_batch {
    struct deferred_work work;
    struct udp_flow *flow; /* NULL if it is empty */
    struct header_fields fields;
    struct packet_queue packets;
    size_t pieces;
};

struct nat_table {
    struct gateway *gateway;
    struct table bindings;
    struct table by_port;
    struct table by_guest;
    struct table by_host;
    struct fair_share ports;
    struct send_batch send_batch;
    struct receive_batch *receive_batch;
    struct timer receive_batch_expiry;
};

struct nat {
    struct guest *guest;
    struct gateway *gateway;
    struct nat_table *table;
    struct pool *pool;
    struct datagram_handler handler;
    struct expiry_list bindings;
    struct expiry_list flows[UDP_FLOW_KIND_COUNT];
    struct timer expiry_timer;
    struct list published;
    size_t fallback_bytes;
    uint64_t icmp_bucket_full_at[FAMILY_COUNT]; /* see fallback.c */
};

static inline bool endpoint_equal(const struct sheaf_endpoint *a, const struct sheaf_endpoint *b)
{
    return a->port == b->port && address_equal(&a->address, &b->address);
}

/* ---- hub.c ---- */

/* `other` may be NULL. */
uint32_t nat_hash(const struct nat_table *table, const void *nat, const struct sheaf_endpoint *one,
                  const struct sheaf_endpoint *other);
uint32_t nat_hash_port(const struct nat_table *table, uint16_t port);

/* ---- limits.c ---- */

void nat_expiry_init(struct nat *nat);

/* Call it after adding a talk. */
void nat_expiry_schedule(struct nat *nat);

/* Closes the binding that is least likely to be missed. False if none can be spared. */
bool nat_reclaim(struct nat *nat);

/* ---- outlet.c ---- */

static inline bool nat_binding_set(const struct nat_binding *binding, int level, int name,
                                   int value)
{
    return host_socket_set(binding->fd, level, name, value);
}

/* A zeroed one unless it is steered. */
const struct outbound_binding *nat_binding_outbound(const struct nat_binding *binding);

/* A socket for such an outlet, which may close others, or -errno. */
int nat_binding_open_socket(const struct nat_binding *wanted);

/* Copies one whose socket is bound, and starts it. On failure the socket is still the caller's. */
int nat_binding_new(const struct nat_binding *wanted, struct nat_binding **binding);

/* Enters it and watches its socket, and the reverse. */
int nat_binding_start(struct nat_binding *binding);
void nat_binding_stop(struct nat_binding *binding);

/* Stops waiting for room on the guest's link. */
void nat_binding_resume(struct nat_binding *binding);

/* Closes it, unless it has talks, is held or is published. */
void nat_binding_release(struct nat_binding *binding);

/* Ends its talks, and then releases it. */
void nat_binding_end(struct nat_binding *binding);

/* ---- binding.c ---- */

/* Gives a new outbound talk its outlet, which may close others. */
int nat_binding_obtain(struct udp_flow *flow);

/* Whether what the host sends to this endpoint, or from it, is this outlet's. */
bool nat_binding_is_at(const struct nat_binding *binding, const struct sheaf_endpoint *endpoint);

/* Any guest's outlet for which that holds, preferring a published one; or NULL. */
const struct nat_binding *nat_binding_find(const struct nat_table *table,
                                           const struct sheaf_endpoint *endpoint);

/* ---- published.c ---- */

/* Finds or opens the talk of a datagram that came to the host's address `local`. Or NULL. */
struct udp_flow *published_find_flow(struct nat_binding *binding, const union host_address *sender,
                                     const struct sheaf_address *local);

/* Drops what waits at the socket. What was sent to one guest must not reach its successor. */
void published_discard(const struct nat_binding *binding);
void published_discard_all(const struct nat *nat);

/* ---- fallback.c: for inbound talks ---- */

/* The guest's family that a new client is led to first. */
enum family fallback_first_family(const struct nat_binding *binding,
                                  const struct sheaf_address *client);

/* Notes any port unreachable that the guest has sent to this address. */
void fallback_count_refusal(struct nat *nat, const struct sheaf_address *receiver);

/* Does nothing unless the client may be led to either family. */
void fallback_start(struct udp_flow *flow);

/* Only while the talk has a fallback. */
void fallback_keep(struct udp_flow *flow, const uint8_t *data, size_t length);

void fallback_refused(struct udp_flow *flow);
void fallback_end(struct udp_flow *flow);

/* ---- group.c ---- */

bool multicast_has_address(const struct sheaf_address *address);
bool multicast_is_forwarded(const struct nat *nat, const struct ip_info *ip_info, uint16_t port);
uint8_t multicast_hop_limit(const struct ip_address *group, uint8_t hop_limit);

/* The index of the host's device to send on, or 0 to leave that to its routes. */
unsigned multicast_device(const struct udp_flow *flow);

/* The talk that this answers, with its path now starting at the sender; or NULL. */
struct udp_flow *multicast_accept_answer(const struct nat_binding *binding,
                                         const struct sheaf_endpoint *sender);

/* ---- talk.c ---- */

struct udp_flow *udp_flow_find(const struct nat *nat, enum flow_protocol protocol,
                               const struct sheaf_endpoint *guest,
                               const struct sheaf_endpoint *apparent_peer);

/*
 * `local` counts only for inbound talks, and NULL matches any. A published outlet also finds the
 * talks of one that shares its port, whose answers the host may give to either.
 */
struct udp_flow *udp_flow_find_at(const struct nat_binding *binding,
                                  const struct sheaf_endpoint *remote,
                                  const struct sheaf_address *local);

/* Both may end other talks. NULL without memory. The first may return a refusal. */
struct udp_flow *udp_flow_open_out(struct nat *nat, enum flow_protocol protocol,
                                   const struct sheaf_endpoint *guest,
                                   const struct sheaf_endpoint *peer);
struct udp_flow *udp_flow_open_in(struct nat_binding *binding, const union host_address *client,
                                  const struct sheaf_address *local);

/* Leads an inbound talk to the guest's address of this family. False if it stays as it was. */
bool udp_flow_set_family(struct udp_flow *flow, enum family family);

void udp_flow_touch(struct udp_flow *flow, bool by_guest);
void udp_flow_end(struct udp_flow *flow);

/* ---- batch.c ---- */

void send_batch_init(struct send_batch *batch);

/* Takes a datagram's payload, or a whole echo request. */
void send_batch_add(struct udp_flow *flow, struct header_fields fields, struct packet *packet);
void send_batch_flush(struct send_batch *batch);

/* ---- intake.c ---- */

/* Passes on some of what waits at the socket. Returns how many, or 0 if any was large. */
size_t receive_batch_read(struct nat_binding *binding);

/* The next datagram makes a new one. */
void receive_batch_free(struct nat_table *table);

/* ---- errors.c ---- */

/* Tells the guest. For a ping, `echo` is the request's header. `reporter` may be NULL. */
void nat_error_send(const struct udp_flow *flow, int error, uint32_t mtu,
                    const struct sheaf_address *reporter, const uint8_t *echo);

/* The same about a packet as send_batch_add() takes it, which is dropped. */
void nat_error_reject(const struct udp_flow *flow, int error, struct packet *packet);

/* The same for one that is longer than the path's MTU. */
void nat_error_too_big(const struct udp_flow *flow, uint32_t mtu, struct packet *packet);

/*
 * The same for UDP whose DF is in doubt. A socket that has not asked for DF would get no error on
 * the host, and may take one as fatal. So the kernel is told at once, and the socket only later.
 */
void nat_error_too_big_delayed(struct udp_flow *flow, uint32_t mtu, struct packet *packet);

/* Forgets those errors. */
void nat_error_cancel(struct udp_flow *flow);

/* Tells the guest's kernel the path's MTU, in a way that gives none of its sockets an error. */
void nat_error_announce_mtu(const struct udp_flow *flow, uint32_t mtu);

/*
 * Passes on the ICMP errors that wait at the socket. False if there was none. If the host itself
 * has refused a datagram as too long, `mtu` is set.
 */
bool nat_error_collect(struct nat_binding *binding, uint32_t *mtu);

#endif
