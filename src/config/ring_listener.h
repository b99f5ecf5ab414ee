/*
 * Accepts many frontends on one listening ring. Each becomes a link of its own, with fresh shared
 * memory, on a stack that the owner chooses. Such a link serves one connection, so a frontend that
 * reconnects is a new client.
 */
#ifndef CONFIG_RING_LISTENER_H
#define CONFIG_RING_LISTENER_H

#include <sheaf/host.h>

#include "config/spec.h"

/* Past this many, unless the owner sets another limit, a frontend is told that at once. */
#define LISTENER_FRONTENDS_MAX 256

/* Clients that have sent nothing yet. They do not count as frontends; the oldest is dropped. */
#define LISTENER_PENDING_MAX 64

struct data_memfd;
struct ring_listener;
struct ring_client;

/*
 * The loop makes these calls outside the poll of any stack, so they may make and free stacks and
 * close links. They must not close the listener.
 */
struct listener_calls {
    /* A frontend asks for a link. Unless this calls ring_client_accept(), it is refused. */
    void (*arrived)(void *context, struct ring_client *ring_client);
    /*
     * The frontend has gone for good and its last frames were delivered, or its handshake failed.
     * Close the link, now or later; `reason` lasts as long as it does. A link that the owner has
     * closed already, by itself or with its stack, is not reported.
     */
    void (*departed)(void *link_context, struct sheaf_link *link, const char *reason);
    /* A frontend was refused for lack of a resource, and will retry. This call may be NULL. */
    void (*refused)(void *context, const char *reason);
};

/* `spec` is a ring with `listen`, and is copied. `calls` must outlive the listener. */
int ring_listener_open(struct sheaf_loop *loop, const struct spec *spec,
                       const struct listener_calls *calls, void *context,
                       struct ring_listener **listener, struct sheaf_error *error);

void ring_listener_set_limit(struct ring_listener *listener, size_t frontends);

/* Removes the socket. Links stay the owner's. Call it before sheaf_loop_free(). Accepts NULL. */
void ring_listener_close(struct ring_listener *listener);

/*
 * Makes the client a link of `stack`, which is of the listener's loop. It has the spec's settings
 * and impairment, but no address: see link_configure(). It is the owner's, and comes
 * up in a later poll, as sheaf_link_watch() reports. After a failure the frontend is refused.
 */
int ring_client_accept(struct ring_client *ring_client, struct sheaf_stack *stack,
                       void *link_context, struct sheaf_link **link, struct sheaf_error *error);

/* Before the above: the link is to take this memory, as in struct ring_settings. */
void ring_client_use_memory(struct ring_client *ring_client, struct data_memfd *data);

/* Tells the frontend why it gets no link. Call either this or the above, once, from `arrived`. */
void ring_client_refuse(struct ring_client *ring_client, const char *reason);

#endif
