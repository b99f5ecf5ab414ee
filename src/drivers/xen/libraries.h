/* Loads Xen's libraries on first use, and explains what a machine lacks for a Xen link. */
#ifndef DRIVERS_XEN_LIBRARIES_H
#define DRIVERS_XEN_LIBRARIES_H

/* Xen's headers otherwise give their grant entries the name of ours. */
#define __XEN_INTERFACE_VERSION__ 0x00040e00

#include <stdbool.h>
#include <stdint.h>
#include <xenevtchn.h>
#include <xengnttab.h>
#include <xenstore.h>
#include <xentoollog.h>

#include "os/dynamic_library.h"
#include "os/error.h"

/* clang-format off */
#define XEN_STORE_FUNCTIONS(X) \
    X(xs_open) X(xs_close) X(xs_read) X(xs_write) X(xs_mkdir) X(xs_rm) X(xs_set_permissions)
#define XEN_EVENT_FUNCTIONS(X) \
    X(xenevtchn_open) X(xenevtchn_close) X(xenevtchn_fd) \
    X(xenevtchn_bind_interdomain) X(xenevtchn_bind_unbound_port) X(xenevtchn_unbind) \
    X(xenevtchn_notify) X(xenevtchn_pending) X(xenevtchn_unmask)
#define XEN_GRANT_FUNCTIONS(X) \
    X(xengnttab_open) X(xengnttab_close) X(xengnttab_map_grant_ref) X(xengnttab_unmap) \
    X(xengnttab_grant_copy) X(xengntshr_open) X(xengntshr_close) X(xengntshr_share_pages)
#define AS_MEMBER(name) FUNCTION(name);

struct xen_libraries {
    XEN_STORE_FUNCTIONS(AS_MEMBER)
    XEN_EVENT_FUNCTIONS(AS_MEMBER)
    XEN_GRANT_FUNCTIONS(AS_MEMBER)
    xentoollog_logger null_logger; /* for the libraries, since we explain their errors ourselves */
};
/* clang-format on */

/* Usable once it is loaded. */
extern struct xen_libraries xen;

/* Fails without the libraries, and where Xen does not run. */
int xen_libraries_load(struct sheaf_error *error);

/* Explains errno, after /dev/xen/DEVICE would not open. `module` provides it. */
int xen_explain_open_failure(struct sheaf_error *error, const char *device, const char *module);

#endif
