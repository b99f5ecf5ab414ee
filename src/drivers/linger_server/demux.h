/* Decides which of the stacks that share a link an arriving frame is for. */
#ifndef DRIVERS_LINGER_SERVER_DEMUX_H
#define DRIVERS_LINGER_SERVER_DEMUX_H

#include "base/hash_table.h"
#include "drivers/linger/protocol.h"
#include "link/tcp_flow.h"

/* The connections of one lingering stack. Embed it. */
struct flow_owner {
    struct list flows;
    struct list incoming; /* the parts so far of the list that will replace them */
};

/* The connections of all owners. The stack's memory limit bounds their number. */
struct demux {
    struct table table;
    struct runtime *runtime;
    struct hash_key key;
};

enum frame_recipient {
    FRAME_FOR_OWNER,
    FRAME_FOR_ACTIVE, /* the stack of the program that runs */
    FRAME_FOR_ALL,
};

int demux_init(struct demux *demux, struct runtime *runtime);

void flow_owner_init(struct flow_owner *owner);
void flow_owner_clear(struct demux *demux, struct flow_owner *owner);
void flow_owner_add_list(struct demux *demux, struct flow_owner *owner,
                         const struct linger_flow_list *list);

/* Sets the bit of each connection's local port. */
void demux_mark_ports(const struct demux *demux, uint8_t ports[LINGER_PORT_BYTES]);

/* `owner` is set for FRAME_FOR_OWNER. */
enum frame_recipient demux_classify(const struct demux *demux, const struct chain *frame,
                                    bool bare_ip, struct flow_owner **owner);

#endif
