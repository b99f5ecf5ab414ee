/* These calls make a stack a switch, which bridges and routes between its links. */
#ifndef API_SWITCH_H
#define API_SWITCH_H

#include <sheaf/core.h>

#include "base/address.h"

#define ROUTES_MAX ((size_t)1 << 20)

/*
 * Call it before the first link is added, or it fails with -EBUSY. A link of a switch sends nothing
 * until it has an address. A router forwards IP packets between its links.
 */
int stack_start_switching(struct sheaf_stack *stack, bool is_router);

/*
 * Makes a bridge on a switch. The bridge is a link, which is up while one of its ports is, and may
 * have addresses and routes. `mac` is zeros for a random one. Closing it releases its ports.
 */
int stack_add_bridge(struct sheaf_stack *stack, const struct mac_address *mac,
                     struct sheaf_link **link);

/* A port leaves when it is closed. -EINVAL unless it carries Ethernet and has no address. */
int stack_bridge_join(struct sheaf_link *link, struct sheaf_link *port);

/* Returns the smallest MTU among the bridge's ports that are up, or 0 if none is. */
uint32_t stack_bridge_mtu(const struct sheaf_link *link);

/*
 * Adds a route on the link whose network holds the gateway. `link` may be NULL unless the gateway
 * is link-local. It fails with -ENETUNREACH if there is no such link, -EINVAL for a gateway that
 * cannot be another host of the prefix's family, -EEXIST if the stack has this route, -EADDRINUSE
 * if it has another for the prefix, -ENOSPC beyond ROUTES_MAX, or -ENOMEM.
 */
int stack_add_route(struct sheaf_stack *stack, struct sheaf_link *link,
                    const struct ip_address *prefix, unsigned length,
                    const struct ip_address *gateway);

/* Compiles a router's routes now, so that the next packet need not wait for that. -ENOMEM. */
int stack_compile_routes(struct sheaf_stack *stack);

/*
 * ---- Workers ----
 *
 * A worker forwards between the ports that are lent to it, on a thread of its own. It has its own
 * pool and counters, and only reads the stack's tables. While any port is lent, the stack must not
 * be polled or changed; its other links may only be prepared for a sleep, before the workers run.
 */

#define SWITCH_THREADS_MAX 64U

struct allocator;
struct switch_worker;

/* `allocator` is the stack's, behind a lock that all its workers share. NULL without memory. */
struct switch_worker *switch_worker_new(struct sheaf_stack *stack,
                                        const struct allocator *allocator);

/* Free it before the stack, while no port is lent. */
void switch_worker_free(struct switch_worker *worker);

/*
 * Polls the worker's ports once, and returns whether they had work. -EAGAIN means that a frame
 * needs more than a lookup, or a port of another worker: the ports must now be taken back.
 */
int switch_worker_poll(struct switch_worker *worker, uint64_t now);

/* The work that the switch has done so far, in a measure of frames and bytes. */
uint64_t stack_switch_load(const struct sheaf_stack *stack);

/* Groups the ports that have lately exchanged frames. Returns how many workers could share them. */
unsigned stack_group_ports(struct sheaf_stack *stack);

/* Shares the groups out. It must directly follow stack_group_ports(), and holds until the next. */
void stack_assign_ports(struct sheaf_stack *stack, unsigned worker_count);

/*
 * Lends each worker its ports, except those that have other work than frames. Returns false if the
 * stack itself has, and then lends none.
 */
bool stack_lend_ports(struct sheaf_stack *stack, struct switch_worker *const *workers,
                      size_t count);

/* Once the workers have stopped, this also forwards the frames that they have left. */
void stack_take_back_ports(struct sheaf_stack *stack, struct switch_worker *const *workers,
                           size_t count);

#endif
