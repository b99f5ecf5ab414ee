/* Helps to define functions that replace libc's (interposition), and to call libc's own. */
#ifndef PRELOAD_LIBC_H
#define PRELOAD_LIBC_H

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/types.h>

/* Starts the definition of a function that replaces libc's. Nothing else is exported. */
#define EXPORT __attribute__((visibility("default")))

/* Exports the function `target` under a second name, which must have been declared. */
#define EXPORT_ALIAS(name, target) EXPORT __typeof__(name)(name) __attribute__((alias(#target)))

_Static_assert(sizeof(off_t) == sizeof(off64_t), "names that end in 64 can be aliases");

/* Older libcs lack these. NOLINTBEGIN(readability-redundant-declaration) */
int close_range(unsigned first, unsigned last, int flags);
void closefrom(int first);
int epoll_pwait2(int fd, struct epoll_event *events, int room, const struct timespec *time,
                 const sigset_t *mask);
int execveat(int folder, const char *path, char *const words[], char *const environment[],
             int flags);
const char *strerrordesc_np(int error) __attribute__((weak));
/* NOLINTEND(readability-redundant-declaration) */

typedef void real_function(void);

struct real {
    real_function *_Atomic function;
    const char *name;
};

/* Looks the name up. If libc lacks it, the result is a function that fails with ENOSYS. */
real_function *real_resolve(struct real *real);

/*
 * Names libc's own `call`, which must be declared: REAL(close)(fd). Use it for every call on a
 * program's descriptor. All uses lie in one section and are looked up when the library is loaded;
 * only a call that comes earlier than that does its own lookup.
 */
#define REAL(call)                                                                              \
    (__extension__({                                                                            \
        static struct real real_                                                                \
            __attribute__((section("sheaf_real"), used, aligned(16))) = {.name = #call};        \
        real_function *function_ = atomic_load_explicit(&real_.function, memory_order_relaxed); \
        (__typeof__(&(call)))(__builtin_expect(!!function_, 1) ? function_                      \
                                                               : real_resolve(&real_));         \
    }))

/*
 * Like internal_fd(), for a descriptor that must close when the program dies, or that the stack
 * does not need after that. It is not mirrored (fd/mirror.h). Use the lock.
 */
int descriptor_hide(int fd);

/* Converts a count or a negated errno into what libc returns, and sets errno. */
static inline ssize_t libc_result(ssize_t result)
{
    if (result >= 0)
        return result;
    errno = (int)-result;
    return -1;
}

/* The reverse, for a call of libc that has just returned `result`. */
static inline int or_errno(int result)
{
    return result < 0 ? -errno : result;
}

#endif
