/* These calls attach a driver to a stack, and report a link's status and back-pressure. */
#ifndef API_LINKS_H
#define API_LINKS_H

#include <sheaf/core.h>

#include "api/link_types.h"
#include "buf/pool.h"
#include "wire/peer_status.h"

/* ---- Setting up ---- */

/* The queue of a device that a stack attaches to. Only drivers and the core look inside. */
struct link_queue;

/* Takes over a driver's link, and destroys it on failure. -EEXIST for a second loopback link. */
int stack_attach(struct sheaf_stack *stack, struct link_queue *link, struct sheaf_link **attached);
struct link_queue *stack_link(const struct sheaf_link *link);

/* Sets the name for messages and `sheaf stat`. It is copied, and cut to fit LINK_NAME_SIZE. */
void stack_link_set_name(struct sheaf_link *link, const char *name);

/* `capture` outlives the link, or is NULL. */
void stack_link_set_capture(struct sheaf_link *link, struct link_capture *capture);
struct link_capture *stack_link_capture(const struct sheaf_link *link);

/*
 * Impairs all that a driver's link sends. Call it before stack_attach(), which queues the first
 * frames. Destroys the link on failure: -EINVAL for a value out of range, or -ENOMEM.
 */
int stack_link_impair(struct link_queue *link, const struct impair_settings *settings);

/* ---- Status ---- */

/* Returns the link after this one, the first for NULL, and NULL after the last. */
struct sheaf_link *stack_next_link(const struct sheaf_stack *stack, const struct sheaf_link *link);

struct link_status {
    const char *name;          /* valid for as long as the link */
    const char *down_reason;   /* why it last went down, even if it is up again */
    const void *buffer_memory; /* identifies sheaf_buffer_new()'s memory for this peer */
    uint32_t mtu;
    uint32_t inbound_frames; /* the device drops what comes past this many; 0 if it pushes back */
    uint32_t queued_frames;  /* that wait for the driver */
    struct link_traffic sent;
    struct link_traffic received;
    bool up;
    bool bare_ip;
    bool is_loopback;
    bool has_more;         /* the latest poll left frames behind */
    bool borrows_frames;   /* they stay in the peer's memory, so letting them wait costs a copy */
    bool peer_serves_many; /* so another program can have a link of its own to it */
    bool is_refused;       /* it was turned away or cannot be set up, for `down_reason` */
    bool has_peer;         /* a peer is known to exist, whether or not the link is up */
    bool peer_paused;      /* that peer takes no frames, like a stopped process */
};

/* It is cheap enough to call for each batch of packets. */
struct link_status stack_link_status(const struct sheaf_link *link);

struct link_usage stack_link_usage(const struct sheaf_link *link);

/* Whether so much borrowed payload is unread that another poll might force a copy. */
bool stack_should_read_first(const struct sheaf_stack *stack);

/* For one queue of a device whose other queues have other stacks. NULL ends it. */
void stack_link_set_steering(struct sheaf_link *link, struct link_steering *steering);

/* Takes frames in the stack's pool as if the link had received them, unsteered. Not in a handler.
 */
struct packet_queue;
void stack_link_input(struct sheaf_link *link, struct packet_queue *frames);

/* Whether frames have yet to reach the driver. */
bool stack_link_is_sending(const struct sheaf_link *link);

/*
 * Returns false if the link has room for more frames. Otherwise it queues the waiter, unless that
 * is queued already. A waiter gives up with list_remove().
 */
bool stack_link_wait_for_room(struct sheaf_link *link, struct link_waiter *waiter);

/* ---- The peer ---- */

/* Ends the connections through a link, as if its peer were gone. Nothing is sent for them. */
void stack_forget_peer(struct sheaf_link *link);

/* Tells the link's peer what became of the hosts at these addresses, if it understands that. */
void stack_send_host_status(struct sheaf_link *link, enum peer_status_kind kind,
                            const struct ip_address *addresses, size_t count);

/* The same about the link's own addresses, when another process shares them. */
void stack_send_own_status(struct sheaf_link *link, enum peer_status_kind kind);

#endif
