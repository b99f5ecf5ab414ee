/* This module builds the seccomp filter that lists the gateway's system calls. */
#ifndef SANDBOX_SECCOMP_FILTER_H
#define SANDBOX_SECCOMP_FILTER_H

#include <seccomp.h>

#include "sandbox/confine.h"

/* Passes to `use` each filter that a machine of that SCMP_ARCH must load. */
typedef int filter_consumer(scmp_filter_ctx filter, void *context);
int filter_build(const struct confinement *confinement, uint32_t architecture, filter_consumer *use,
                 void *context);

#endif
