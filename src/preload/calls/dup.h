/* Describes any of the calls that duplicate a descriptor, for both preload libraries. */
#ifndef PRELOAD_CALLS_DUP_H
#define PRELOAD_CALLS_DUP_H

#include <fcntl.h>
#include <unistd.h>

#include "preload/libc.h"

enum dup_kind {
    BY_FCNTL,
    BY_DUP2,
    BY_DUP3
};

struct dup_call {
    enum dup_kind kind;
    int from;
    int to;     /* for fcntl(), the lowest number allowed */
    int detail; /* fcntl()'s command, or dup3()'s flags */
};

static inline int kernel_copy(const struct dup_call *call)
{
    if (call->kind == BY_FCNTL)
        return REAL(fcntl)(call->from, call->detail, call->to);
    return call->kind == BY_DUP2 ? REAL(dup2)(call->from, call->to)
                                 : REAL(dup3)(call->from, call->to, call->detail);
}

#endif
