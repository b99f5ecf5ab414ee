/* The pcap= option. The library writes no capture files: a program supplies the writer. */
#ifndef CONFIG_LINK_ENVIRONMENT_H
#define CONFIG_LINK_ENVIRONMENT_H

#include <sheaf/host.h>

#include "api/link_types.h"
#include "config/spec.h"

/* Embed it. */
struct capture_supplier {
    /*
     * Is asked about every link, with an empty `path` if it has no pcap=, and may be asked again.
     * Sets `capture`, if at all, to one that outlives the loop's stacks.
     */
    int (*find)(struct capture_supplier *supplier, const char *path, bool bare_ip,
                struct link_capture **capture, struct failure *failure);
};

/* `supplier` may be NULL. */
void capture_set_supplier(struct sheaf_loop *loop, struct capture_supplier *supplier);

/* Sets `capture` to where a link of this spec is recorded, or to NULL. */
int capture_find(const struct sheaf_loop *loop, const struct spec *spec, bool bare_ip,
                 struct link_capture **capture, struct failure *failure);

#endif
