/*
 * Moves the stack out before the program installs a seccomp filter, which was written without the
 * stack's system calls in mind. Reading, writing and waiting are then the kernel's alone. It does
 * the same before the program forbids itself the descriptors or the process that moving takes.
 */
#include "preload/process/confinement.h"

#include <linux/seccomp.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "preload/launch/settings.h"
#include "preload/process/handover.h"
#include "preload/shared/client.h"
#include "preload/shared/shared.h"
#include "preload/thread/entry.h"

/* A limit on descriptors or processes below this is meant to allow no more of them. */
#define LIMIT_MIN 8

/* AddressSanitizer sets a limit before it is ready. */
#define UNSANITIZED __attribute__((no_sanitize("address")))

static bool has_shared_socket(void)
{
    for (int fd = 0; fd < descriptors_end(); fd++) {
        if (descriptor_is_shared(fd))
            return true;
    }
    return false;
}

static bool move_out(void)
{
    if (shared_has_filter || preload_is_inside() || !settings_get()->spec_count ||
        thread_is_vfork_child())
        return false;
    handover_if_possible();
    if (has_shared_socket())
        (void)RUN_INSIDE(client_open());
    return true;
}

static void prepare(void)
{
    if (move_out())
        shared_has_filter = true;
}

/* Libraries probe for features with calls that must fail. */
void seccomp_before_call(unsigned long operation, unsigned long flags, const void *filter)
{
    if (operation == SECCOMP_SET_MODE_FILTER ? filter != NULL
                                             : operation == SECCOMP_SET_MODE_STRICT && !flags)
        prepare();
}

void seccomp_before_prctl(int option, unsigned long mode, unsigned long filter)
{
    if (option == PR_SET_SECCOMP && (mode == SECCOMP_MODE_STRICT || filter))
        prepare();
}

/* Like libc, it reads four arguments whether or not they were passed. */
EXPORT UNSANITIZED int prctl(int option, ...)
{
    unsigned long words[4];
    va_list arguments;
    va_start(arguments, option);
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        words[i] = va_arg(arguments, unsigned long);
    va_end(arguments);
    seccomp_before_prctl(option, words[0], words[1]);
    return REAL(prctl)(option, words[0], words[1], words[2], words[3]);
}

UNSANITIZED static void before_limit(int resource, const struct rlimit *limit)
{
    if ((resource == RLIMIT_NOFILE || resource == RLIMIT_NPROC) && limit &&
        limit->rlim_cur < LIMIT_MIN)
        move_out();
}

EXPORT UNSANITIZED int setrlimit(__rlimit_resource_t resource, const struct rlimit *limit)
{
    before_limit((int)resource, limit);
    return REAL(setrlimit)(resource, limit);
}

EXPORT int prlimit(pid_t process, __rlimit_resource_t resource, const struct rlimit *limit,
                   struct rlimit *old)
{
    if (!process || process == getpid())
        before_limit((int)resource, limit);
    return REAL(prlimit)(process, resource, limit, old);
}

EXPORT UNSANITIZED int setrlimit64(__rlimit_resource_t resource, const struct rlimit64 *limit)
{
    return setrlimit(resource, (const struct rlimit *)limit);
}

EXPORT int prlimit64(pid_t process, __rlimit_resource_t resource, const struct rlimit64 *limit,
                     struct rlimit64 *old)
{
    return prlimit(process, resource, (const struct rlimit *)limit, (struct rlimit *)old);
}
