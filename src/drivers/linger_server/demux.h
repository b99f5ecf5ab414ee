/* Which of the stacks on a shared link an arriving frame is for. */
#ifndef DRIVERS_LINGER_SERVER_DEMUX_H
#define DRIVERS_LINGER_SERVER_DEMUX_H

#include "base/hash_table.h"
#include "drivers/linger/protocol.h"

/* One lingering stack's connections. Embed it. */
struct flow_owner {
    struct list flows;
    struct list incoming; /* the list that is to replace them, so far */
};

/* The stack's memory limit bounds it. */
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

int demux_init(struct demux *table, struct runtime *runtime);

void flow_owner_init(struct flow_owner *owner);
void flow_owner_clear(struct demux *table, struct flow_owner *owner);
void flow_owner_take_list(struct demux *table, struct flow_owner *owner,
                          const struct linger_flow_list *list);

/* Sets the bit of each connection's local port. */
void demux_mark_ports(const struct demux *table, uint8_t ports[LINGER_PORT_BYTES]);

/* `owner` is set for FRAME_FOR_OWNER. */
enum frame_recipient demux_classify(const struct demux *table, const struct chain *frame,
                                    bool bare_ip, struct flow_owner **owner);

#endif
