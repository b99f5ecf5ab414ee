/*
 * Opens the link that a spec describes. These are the steps of sheaf_link_open(), for callers that
 * have parsed the spec already or that make the driver themselves.
 */
#ifndef CONFIG_LINK_OPEN_H
#define CONFIG_LINK_OPEN_H

#include <sheaf/host.h>

#include "config/spec.h"
#include "drivers/netif/grant_table.h"
#include "drivers/netif/ring_link.h"
#include "drivers/xen/xen.h"
#include "event/loop.h"
#include "os/sigbus_guard.h"

/* Opens the files of the pcap= option. Embed it. */
struct capture_supplier {
    /*
     * Is asked about every link, with an empty `path` if it has no pcap=, and may be asked again.
     * Sets `capture`, if at all, to one that outlives the loop's stacks.
     */
    int (*find)(struct capture_supplier *supplier, const char *path, bool bare_ip,
                struct link_capture **capture, struct sheaf_error *error);
};

/*
 * What the links of one loop share: a grant table, and the services that only a program can supply,
 * because libsheaf installs no signal handler and needs no library but libc.
 */
struct link_environment {
    struct loop_handle handle;
    struct grant_table grants; /* of all ring frontends, as a Xen guest has one for its devices */

    /* A program sets those that it has. */
    struct capture_supplier *captures;
    struct guard *guard; /* lets links map memory that can shrink; it outlives the loop */
    xen_link_opener *open_xen;
    void (*log)(const char *what, const char *cause); /* for a client that a ring has refused */
};

/* It is made on first use and freed with the loop. Only the first call can give NULL. */
struct link_environment *link_environment_of(struct sheaf_loop *loop);

/* Sets `capture` to where a link of this spec is recorded, or to NULL. */
int link_find_capture(struct sheaf_loop *loop, const struct spec *spec, bool bare_ip,
                      struct link_capture **capture, struct sheaf_error *error);

struct ring_settings link_ring_settings(const struct spec *spec);

/* Opens the driver and attaches it, with no address yet. */
int link_open_bare(struct sheaf_stack *stack, const struct spec *spec, struct sheaf_link **link,
                   struct sheaf_error *error);

/* Takes a driver's link, gives it the spec's impairment and adds it to the stack. */
int link_attach(struct sheaf_stack *stack, struct link_queue *driver, const struct spec *spec,
                struct sheaf_link **link, struct sheaf_error *error);

/* Gives the stack a further link to the vhost device of `first`, with its name and capture. */
int link_open_vhost_queue(struct sheaf_stack *stack, const struct sheaf_link *first,
                          struct sheaf_link **link);

/* Adds #N to the name of a listening ring's frontend, or of a queue. */
void link_number(struct sheaf_link *link, uint64_t number);

/* Sets `error` to "cannot ACTION OBJECT", with the cause and cure for the stack's `result`. */
int link_explain(struct sheaf_error *error, int result, const char *action, const char *object);

/* Adds the spec's addresses and gateways. After a failure, close the link. */
int link_configure(struct sheaf_link *link, const struct spec *spec, struct sheaf_error *error);

#endif
