/* Takes from the calling process all that a running gateway does not need. */
#ifndef SANDBOX_CONFINE_H
#define SANDBOX_CONFINE_H

#include <stdbool.h>

#include "os/error.h"

/* AddressSanitizer looks for leaks by tracing its own process, and reads files for its reports. */
#if defined(__SANITIZE_ADDRESS__)
#define CONFINE_SPARES_SANITIZER 1
#elif defined(__has_feature)
#define CONFINE_SPARES_SANITIZER __has_feature(address_sanitizer)
#else
#define CONFINE_SPARES_SANITIZER 0
#endif

struct confinement {
    bool connects_seqpacket; /* it has a link that connects to a Unix socket, again and again */
    bool connects_stream;
    bool maps_guest_memory; /* and so catches SIGBUS */
    bool uses_xen;
    bool opens_no_sockets; /* it only serves those that it is given */
};

/* After a failure the process is only partly confined, and must not serve. */
int confine(const struct confinement *confinement, struct sheaf_error *error);

#endif
