/* Which of the stacks on a shared link an arriving frame is for. */
#ifndef DRIVERS_SHARED_FLOWS_H
#define DRIVERS_SHARED_FLOWS_H

#include "base/table.h"
#include "drivers/shared/protocol.h"

/* One lingering stack's connections. Embed it. */
struct flow_owner {
    struct list flows;
    struct list incoming; /* the list that is to replace them, so far */
};

/* The stack's memory limit bounds it. */
struct flow_table {
    struct table table;
    struct runtime *runtime;
    struct hash_key key;
};

enum frame_audience {
    FRAME_FOR_OWNER,
    FRAME_FOR_ACTIVE, /* the stack of the program that runs */
    FRAME_FOR_ALL,
};

int flow_table_init(struct flow_table *table, struct runtime *runtime);

void flow_owner_init(struct flow_owner *owner);
void flow_owner_clear(struct flow_table *table, struct flow_owner *owner);
void flow_owner_take_list(struct flow_table *table, struct flow_owner *owner,
                          const struct shared_list *list);

/* Sets the bit of each connection's local port. */
void flow_table_mark_ports(const struct flow_table *table, uint8_t ports[SHARED_PORT_BYTES]);

/* `owner` is set for FRAME_FOR_OWNER. */
enum frame_audience flow_table_classify(const struct flow_table *table, const struct chain *frame,
                                        bool bare_ip, struct flow_owner **owner);

#endif
