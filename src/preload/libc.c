#include "preload/libc.h"

#include <dlfcn.h>
#include <string.h>

/* The linker's names for the ends of the section. */
extern struct real __start_sheaf_real[] __attribute__((visibility("hidden")));
extern struct real __stop_sheaf_real[] __attribute__((visibility("hidden")));

static long missing(void)
{
    errno = ENOSYS;
    return -1;
}

/* AddressSanitizer calls setrlimit() before it is ready. */
__attribute__((no_sanitize("address"))) real_function *real_resolve(struct real *real)
{
    const void *symbol = dlsym(RTLD_NEXT, real->name);
    real_function *function = (real_function *)missing;
    if (symbol)
        memcpy(&function, &symbol, sizeof function);
    else
        dlerror(); /* or the program would take the error for its own */
    atomic_store_explicit(&real->function, function, memory_order_relaxed);
    return function;
}

/* A lookup on first use would be unsafe in a signal handler or in the child of a vfork(). */
__attribute__((constructor(101))) static void resolve_all(void)
{
    for (struct real *real = __start_sheaf_real; real != __stop_sheaf_real; real++)
        real_resolve(real);
}
