/* Standing in for libc's functions, and reaching the ones that we stand in for. */
#ifndef PRELOAD_LIBC_H
#define PRELOAD_LIBC_H

#include <stdatomic.h>

/* Starts the definition of a function that takes the place of libc's. Nothing else is exported. */
#define EXPORT __attribute__((visibility("default")))

typedef void real_function(void);

struct real {
    real_function *_Atomic function;
    const char *name;
};

/* For a name that libc lacks, a function that fails with ENOSYS. */
real_function *real_resolve(struct real *real);

/*
 * libc's own `call`, which must be declared: REAL(close)(fd). Use it for every call on a program's
 * descriptor. All uses lie in one section, and are looked up when the library is loaded; only a
 * call that comes earlier than that looks its own up.
 */
#define REAL(call)                                                                              \
    (__extension__({                                                                            \
        static struct real real_                                                                \
            __attribute__((section("sheaf_real"), used, aligned(16))) = {.name = #call};        \
        real_function *function_ = atomic_load_explicit(&real_.function, memory_order_relaxed); \
        (__typeof__(&(call)))(__builtin_expect(!!function_, 1) ? function_                      \
                                                               : real_resolve(&real_));         \
    }))

#endif
