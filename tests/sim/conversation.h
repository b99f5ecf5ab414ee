/*
 * A conversation is one TCP connection between two apps. This module opens it, decides which errors
 * each app may see, and tells when it is over.
 */
#ifndef SIM_CONVERSATION_H
#define SIM_CONVERSATION_H

#include "sim/app.h"
#include "sim/port.h"

/* A listener on any address of a node. It closes when its last conversation is over. */
struct service {
    struct fixture fixture;
    struct node *node;
    struct sheaf_socket *listener;
    uint16_t port;
    uint64_t options[OPTION_COUNT];
    struct list conversations;
    struct alarm retry;
    bool intercepts;
    bool has_abandoned_client; /* a client that was given up on may still get through, as an orphan
                                */
};

struct conversation_plan {
    struct port *port;       /* the client's */
    struct service *service; /* on the other node; NULL for a simultaneous open */
    bool ipv6;
    uint16_t client_port; /* 0 lets the stack choose; a simultaneous open needs one */
    uint64_t delay;
    struct app_plan client;
    struct app_plan server;
    /* It starts once that one is over, from the same port if that one ended well. */
    struct conversation *after;
};

struct conversation {
    struct fixture fixture;
    struct list_node entry;
    struct world *world;
    struct conversation_plan plan;
    struct app client;
    struct app server;
    struct sheaf_endpoint client_end;
    struct conversation *successor;
    struct alarm alarm;
    uint64_t started_at;
    bool broken; /* an app quit or failed, so the other may be reset, or never told */
    bool over;
};

struct service *service_new(struct node *node, uint16_t port, unsigned backlog,
                            const uint64_t options[OPTION_COUNT]);

/* One that holds each SYN until its app has started, and so may have queued data already. */
struct service *service_new_intercepting(struct node *node, uint16_t port, unsigned backlog);
void service_forget(struct service *service, struct conversation *conversation);

struct conversation *conversation_new(const struct conversation_plan *plan);

/* ---- For apps ---- */

/* After an app connects or leaves: looks, much later, whether the other waits for nobody. */
void conversation_watch(struct conversation *conversation);
void conversation_break(struct conversation *conversation);
bool conversation_allows(const struct conversation *conversation, const struct app *app, int error);
void conversation_update(struct conversation *conversation);

#endif
