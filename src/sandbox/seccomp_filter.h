/* This module builds and installs the seccomp filter that lists the gateway's system calls. */
#ifndef SANDBOX_SECCOMP_FILTER_H
#define SANDBOX_SECCOMP_FILTER_H

#include <seccomp.h>

#include "sandbox/confine.h"

/* From then on a call that is not listed ends the process with status 1, and a line naming it. */
int filter_install(const struct confinement *confinement);

/* Passes to `use` each filter that filter_install() would load on a machine of that SCMP_ARCH. */
typedef int filter_consumer(scmp_filter_ctx filter, void *context);
int filter_build(const struct confinement *confinement, uint32_t architecture, filter_consumer *use,
                 void *context);

#endif
