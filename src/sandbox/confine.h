/*
 * This module confines the calling process to what a running gateway needs. It drops capabilities,
 * forbids tracing, gives up files with Landlock, and installs a seccomp filter.
 */
#ifndef SANDBOX_CONFINE_H
#define SANDBOX_CONFINE_H

#include <seccomp.h>

#include "os/error.h"

/* A sanitizer reads files for its reports, and may trace its own process or keep a thread. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define CONFINE_SPARES_SANITIZER 1
#elif defined(__has_feature)
#define CONFINE_SPARES_SANITIZER \
    (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define CONFINE_SPARES_SANITIZER 0
#endif

/* What the process needs beyond the usual. */
struct confinement {
    bool connects_seqpacket; /* to a Unix socket, again and again, for a ring link */
    bool connects_stream;    /* likewise, for a virtual machine's link */
    bool maps_guest_memory;  /* and so catches SIGBUS */
    bool uses_xen;
    bool starts_threads;   /* which inherit all of the confinement */
    bool opens_no_sockets; /* it only serves those that it is given */
};

/* A forbidden call then ends the process with status 1. After a failure it must not serve. */
int confine(const struct confinement *confinement, struct sheaf_error *error);

/* Passes to `use` each seccomp filter that confine() loads on a machine of that SCMP_ARCH. */
typedef int filter_consumer(scmp_filter_ctx filter, void *context);
int filter_build(const struct confinement *confinement, uint32_t architecture, filter_consumer *use,
                 void *context);

#endif
