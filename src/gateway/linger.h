/*
 * Keeps host sockets open whose guest is done with them, until their peers have acknowledged
 * everything.
 *
 * Closing such a socket would lose data: Linux aborts an orphan after minutes at a zero window, or
 * as soon as its peer sends a byte, and a reset overtakes what is queued. So the socket stays open,
 * with whatever did not fit into it, until the peer has it all or is gone. None of this needs a
 * guest or a gateway, so another process can take over.
 */
#ifndef GATEWAY_LINGER_H
#define GATEWAY_LINGER_H

#include <sheaf/host.h>

#include "base/list.h"

struct gateway;
struct lingering;

/* Identifies the connection, for messages and accounting. */
struct linger_label {
    struct sheaf_endpoint peer;
    uint8_t guest_number;
};

/* Fill it in, and initialise the list. */
struct lingers {
    struct sheaf_loop *loop;
    struct list all;
    /* A socket has closed. `lost` counts bytes that their sender wrongly takes for delivered. */
    void (*ended)(struct lingers *lingers, const struct linger_label *label, size_t lost);
};

/* Takes over a connected socket that does not block. NULL without memory; it is then not taken. */
struct lingering *linger_new(struct lingers *lingers, int fd, const struct linger_label *label);

/* Takes all of up to HOST_SPANS_MAX spans, and copies what the kernel has no room for. */
void linger_write(struct lingering *linger, const struct sheaf_span *spans, size_t count);

enum linger_end {
    LINGER_FIN = 1,
    LINGER_RESET = 2, /* with the other flag, it follows the FIN */
};

/* Says what follows the last byte. From here on the socket frees itself. */
void linger_end(struct lingering *linger, unsigned end);

/* Moves the sockets to the loop of `to`. Each must have had its linger_end(). */
void lingers_move(struct lingers *from, struct lingers *to);

/*
 * Passes every socket to the linger process, if the gateway's caller starts one. Otherwise a whole
 * stream is left to the host's kernel, and any other is reset.
 */
void lingers_close(struct gateway *gateway);

#endif
