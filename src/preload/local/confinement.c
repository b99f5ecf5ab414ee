#include "preload/local/confinement.h"

#include <limits.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "preload/local/epoll_set.h"
#include "preload/local/handover.h"
#include "preload/local/holders.h"

#define SANDBOX_LIMIT 8
#define LOCKED_LIMIT (1024 * MIB)

static void abandon_all(enum connection_state state)
{
    sockets_hand_over(0, INT_MAX, NULL);
    EACH_SOCKET (fd)
        holders_abandon(fd, state);
    epoll_sets_before_fork();
}

void process_abandon_sockets(void)
{
    WITH_TABLE(abandon_all(CONNECTION_HANDED_OVER));
}

void process_confine(void)
{
    if (atomic_exchange(&is_confined, true))
        return;
    table_lock();
    abandon_all(CONNECTION_CONFINED);
    const int sign = memfd_create(CONFINED_NAME, MFD_CLOEXEC);
    (void)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, sign, 0);
    REAL(close)(sign);
    table_unlock();
}

EXPORT int prctl(int option, ...)
{
    unsigned long words[4];
    va_list rest;
    va_start(rest, option);
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        words[i] = va_arg(rest, unsigned long);
    va_end(rest);
    if (option == PR_SET_SECCOMP)
        process_confine();
    return REAL(prctl)(option, words[0], words[1], words[2], words[3]);
}

/*
 * A sandbox that allows no descriptors would leave no room for a relay. AddressSanitizer makes this
 * call before it is ready.
 */
EXPORT __attribute__((no_sanitize("address"))) int setrlimit(__rlimit_resource_t resource,
                                                             const struct rlimit *limit)
{
    if (resource == RLIMIT_NOFILE && limit->rlim_cur < SANDBOX_LIMIT)
        process_confine();
    return REAL(setrlimit)(resource, limit);
}

EXPORT __attribute__((no_sanitize("address"))) int setrlimit64(__rlimit_resource_t resource,
                                                               const struct rlimit64 *limit)
{
    return setrlimit(resource, (const struct rlimit *)limit);
}

/* The tables, though untouched, and each channel would count against the limit of locked memory. */
EXPORT int mlockall(int flags)
{
    static atomic_bool has_shrunk;
    struct rlimit limit;
    if (geteuid() != 0 && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur < LOCKED_LIMIT &&
        !atomic_exchange(&has_shrunk, true)) {
        process_confine();
        WITH_TABLE(descriptors_shrink(); connections_shrink());
    }
    return REAL(mlockall)(flags);
}

/* Doorbells reach only their own network namespace, so all of a process's must be in one. */
static void before_network_change(void)
{
    if (doorbell_is_open(&mailbox) || !__libc_single_threaded)
        process_confine();
}

EXPORT int unshare(int flags)
{
    if (flags & CLONE_NEWNET)
        before_network_change();
    return REAL(unshare)(flags);
}

EXPORT int setns(int fd, int kinds)
{
    if (!kinds || (kinds & CLONE_NEWNET))
        before_network_change();
    return REAL(setns)(fd, kinds);
}
