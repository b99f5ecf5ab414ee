/*
 * Defines the state of the gateway's NAT for UDP and ping, and the calls between this folder's
 * files.
 *
 * A binding is one unconnected socket on the host. It serves one port of a guest, whatever the
 * number of its peers, so that all of them see the same host port (RFC 4787). A flow is the traffic
 * between that port and one peer. It has its own verdict, and only the peer of a flow gets through
 * to the guest. For a ping, the identifier serves as the guest's port, and the peer has port 0.
 */
#ifndef GATEWAY_UDP_STATE_H
#define GATEWAY_UDP_STATE_H

#include "api/links.h"
#include "gateway/expiry_list.h"
#include "gateway/host_socket.h"
#include "gateway/policy/policy.h"
#include "gateway/udp/nat.h"
#include "gateway/udp/stream.h"
#include "gateway/udp/yield.h"

#define UDP_FLOWS_MAX 16384 /* outbound flows of each guest, and as many inbound */

struct nat_binding {
    struct table_node entry;         /* by `guest` */
    struct table_node by_port;       /* unless it is for ping */
    struct expiry_entry expiry;      /* unused if it is published */
    struct list_node published_node; /* in its guest's `published` */
    struct nat *nat;
    struct sheaf_endpoint guest; /* if published, only the port */
    struct sheaf_endpoint host;  /* what the socket is bound to, unless it is for ping */
    unsigned device;             /* likewise, or 0 */
    uint8_t protocol;            /* enum flow_protocol */
    uint8_t family;              /* enum family, of the socket */
    bool uses_outbound;          /* it is bound so, and may not reach the loopback */
    bool is_published;
    bool is_dual_stack;
    uint8_t loopback_family[FAMILY_COUNT]; /* the guest's family, by the client's */
    uint8_t fragmenting[FAMILY_COUNT];     /* enum fragmenting: what the socket is set to */
    bool is_held;                          /* by a caller, so it stays even without flows */
    int fd;
    struct sheaf_watch *watch;
    struct link_waiter waiter;
    struct timer poll_timer; /* replaces the watch during a stream */
    struct stream_run run;
    uint64_t read_at; /* the guest's `incoming.total` after the latest read */
    struct list flows;
    struct udp_flow *latest_unanswered; /* the latest to send that was never answered */
    struct udp_flow *latest_multicast;  /* the latest to send to a group */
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

/* The fields of a datagram's IP header that are passed on. */
struct header_fields {
    uint8_t hop_limit;
    uint8_t traffic_class;
    uint8_t fragmenting; /* enum fragmenting */
};

/* Datagrams of one flow that wait to share a system call. */
struct send_batch {
    struct list_node node; /* in its guest's send queue, unless it is empty */
    struct header_fields fields;
    struct packet_queue packets;
    size_t pieces;
    uint64_t due; /* if it is held */
};

/* The batches of one guest, the oldest first. */
struct send_queue {
    struct list of_round;
    struct deferred_work work;
    struct list held;
    struct timer timer;
};

enum udp_flow_kind {
    UDP_FLOW_OUTBOUND,
    UDP_FLOW_INBOUND,
    UDP_FLOW_REFUSED, /* a cached verdict; the flow has ended, and has no binding */
    UDP_FLOW_KIND_COUNT,
};

struct udp_flow {
    struct flow record; /* for the policy and the log */
    struct table_node by_guest;
    struct table_node by_host;
    struct list_node node; /* in its binding's `flows` */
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
    uint16_t gso_refused_length; /* if not 0, the host refuses GSO from this length on */
    int error;                   /* the refusal, or the latest error since an answer */
    struct sheaf_endpoint apparent_peer; /* the peer as the guest sees it */
    struct sheaf_endpoint remote;        /* and as the host does */
    uint32_t remote_scope;
    struct sheaf_address local; /* at a published port: the host's address that the peer used */
    struct net_path path;       /* to the guest */
    struct fallback *fallback;  /* or NULL */
    struct send_batch batch;
    struct {
        struct timer timer;
        uint32_t mtu;
        uint32_t count;
    } too_long; /* datagrams whose errors are delayed */
};

/* The guests of one thread share these. */
struct nat_batches {
    struct sheaf_loop *loop;
    struct receive_batch *receive_batch;
    struct timer receive_batch_expiry;
    struct yielder yielder;
};

struct nat {
    struct guest *guest;
    struct gateway *gateway;
    struct table bindings_by_guest;
    struct table by_port; /* other threads read it, so it changes under the gateway's lock */
    struct table by_guest;
    struct table by_host;
    struct pool *pool;
    struct datagram_handler handler;
    struct expiry_list bindings;
    struct expiry_list flows[UDP_FLOW_KIND_COUNT];
    struct list published;
    struct send_queue send_queue;
    struct stream_meter incoming;
    struct stream_meter outgoing;
    size_t fallback_bytes;
    uint64_t icmp_bucket_full_at[FAMILY_COUNT]; /* see family_fallback.c */
};

static inline bool endpoint_equal(const struct sheaf_endpoint *a, const struct sheaf_endpoint *b)
{
    return a->port == b->port && address_equal(&a->address, &b->address);
}

/* ---- nat.c ---- */

/* `other` may be NULL. */
uint32_t nat_hash(const struct nat *nat, const struct sheaf_endpoint *one,
                  const struct sheaf_endpoint *other);

/* Evicts one of the guest's bindings. False if none can be spared. */
bool nat_reclaim(struct nat *nat);

/* ---- binding.c ---- */

/* Allocates a copy of `wanted` and starts it. After a failure the socket is still the caller's. */
int nat_binding_new(const struct nat_binding *wanted, struct nat_binding **binding);

/* After a datagram that may be a request, or the answer that a next request follows. */
void nat_binding_expect_answer(const struct nat_binding *binding);

/* Closes it, unless it has flows, is held or is published. */
void nat_binding_release(struct nat_binding *binding);

/* Ends its flows, and then releases it. */
void nat_binding_end(struct nat_binding *binding);

/* Finds or opens the flow of a datagram that came to the host's address `local`, or is NULL. */
struct udp_flow *published_find_flow(struct nat_binding *binding, const union host_address *sender,
                                     const struct sheaf_address *local);

/* Drops what waits at the guest's published ports. */
void published_discard_all(const struct nat *nat);

/* ---- port_allocation.c ---- */

/* Finds or opens the binding of a new outbound flow, which may evict others. */
int nat_binding_obtain(struct udp_flow *flow);

/* Both keep `by_port`. */
void nat_binding_add_port(struct nat_binding *binding);
void nat_binding_remove_port(struct nat_binding *binding);

/* Whether this binding's socket is the one at that endpoint of the host. */
bool nat_binding_is_at(const struct nat_binding *binding, const struct sheaf_endpoint *endpoint);

/* The guest's binding at that endpoint, preferring a published one; or NULL. */
const struct nat_binding *nat_binding_find(const struct nat *nat,
                                           const struct sheaf_endpoint *endpoint);

bool nat_is_of_any_guest(const struct gateway *gateway, const struct sheaf_endpoint *endpoint);

/* ---- family_fallback.c: for inbound flows ---- */

/* The guest's address family that a new client is forwarded to first. */
enum family fallback_first_family(const struct nat_binding *binding,
                                  const struct sheaf_address *client);

/* Notes any port unreachable that the guest has sent to this address. */
void fallback_count_refusal(struct nat *nat, const struct sheaf_address *receiver);

/* Does nothing unless the client may be forwarded to either family. */
void fallback_start(struct udp_flow *flow);

/* Keeps a copy of a datagram. Call it only while the flow has a `fallback`. */
void fallback_keep(struct udp_flow *flow, const uint8_t *data, size_t length);

void fallback_refused(struct udp_flow *flow);
void fallback_end(struct udp_flow *flow);

/* ---- multicast.c ---- */

bool multicast_has_address(const struct sheaf_address *address);
bool multicast_is_forwarded(const struct nat *nat, const struct ip_info *ip_info, uint16_t port);
uint8_t multicast_hop_limit(const struct ip_address *group, uint8_t hop_limit);

/* The index of the host's device to send on, or 0 to leave that to its routes. */
unsigned multicast_device(const struct udp_flow *flow);

/* The flow that this sender answers, with its path now starting at the sender; or NULL. */
struct udp_flow *multicast_accept_answer(const struct nat_binding *binding,
                                         const struct sheaf_endpoint *sender);

/* ---- flow.c ---- */

struct udp_flow *udp_flow_find(const struct nat *nat, enum flow_protocol protocol,
                               const struct sheaf_endpoint *guest,
                               const struct sheaf_endpoint *apparent_peer);

/*
 * `local` counts only for inbound flows, and NULL matches any. A published binding also finds the
 * flows of one that shares its port, because the host may deliver their answers to either.
 */
struct udp_flow *udp_flow_find_at(const struct nat_binding *binding,
                                  const struct sheaf_endpoint *remote,
                                  const struct sheaf_address *local);

/* Both may evict other flows, and return NULL without memory. The first may return a refusal. */
struct udp_flow *udp_flow_open_out(struct nat *nat, enum flow_protocol protocol,
                                   const struct sheaf_endpoint *guest,
                                   const struct sheaf_endpoint *peer);
struct udp_flow *udp_flow_open_in(struct nat_binding *binding, const union host_address *client,
                                  const struct sheaf_address *local);

/* Moves an inbound flow to the guest's address of this family. False if it stays as it was. */
bool udp_flow_set_family(struct udp_flow *flow, enum family family);

/* Notes `count` datagrams. */
void udp_flow_touch(struct udp_flow *flow, bool by_guest, size_t count);
void udp_flow_end(struct udp_flow *flow);

/* ---- to_host.c ---- */

#define SEND_BATCH_DATAGRAMS UDP_GSO_SEGMENTS_MAX
#define SEND_BATCH_PIECES 512

/* Empties the flow's batch. What the host refuses is dropped, with an ICMP error if one is due. */
void send_to_host(struct udp_flow *flow);

/* ---- send_batch.c ---- */

/* Takes a datagram's payload, or a whole echo request. */
void send_batch_add(struct udp_flow *flow, struct header_fields fields, struct packet *packet);
void send_batch_flush(struct udp_flow *flow);

void send_queue_init(struct nat *nat);

/* The guest's flows must have ended. */
void send_queue_destroy(struct nat *nat);

/* ---- to_guest.c ---- */

/* Forwards one batch from the socket. Returns how many datagrams, or 0 if any was large. */
size_t receive_batch_read(struct nat_binding *binding);

/* The next datagram allocates a new batch. */
void receive_batch_free(struct nat_batches *batches);

/* ---- icmp_errors.c ---- */

/* Drops a packet, as send_batch_add() takes it, with an ICMP error. -EMSGSIZE needs an `mtu`. */
void nat_error_reject(const struct udp_flow *flow, int error, uint32_t mtu, struct packet *packet);

/*
 * Like -EMSGSIZE, for UDP with FRAGMENTING_UNKNOWN. A socket that has not asked for DF would get no
 * error on the host, and may take one as fatal. So the guest's kernel learns the MTU at once, and
 * the socket gets its error only later.
 */
void nat_error_too_big_delayed(struct udp_flow *flow, uint32_t mtu, struct packet *packet);

/* Cancels those delayed errors. */
void nat_error_cancel(struct udp_flow *flow);

/* Tells the guest's kernel the path's MTU, in a way that gives none of its sockets an error. */
void nat_error_announce_mtu(const struct udp_flow *flow, uint32_t mtu);

/*
 * Passes on the ICMP errors that wait at the socket. False if there was none. If the host itself
 * has refused a datagram as too long, `mtu` is set.
 */
bool nat_error_collect(struct nat_binding *binding, uint32_t *mtu);

#endif
