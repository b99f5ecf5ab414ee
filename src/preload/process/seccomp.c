/*
 * Moves the stack out before the program installs a seccomp filter, which was written without the
 * stack's system calls in mind. Reading, writing and waiting are then the kernel's alone.
 */
#include "preload/process/seccomp.h"

#include <linux/seccomp.h>
#include <stdarg.h>
#include <sys/prctl.h>

#include "preload/launch/settings.h"
#include "preload/process/handover.h"
#include "preload/shared/client.h"
#include "preload/shared/shared.h"
#include "preload/thread/entry.h"

static bool has_shared_socket(void)
{
    for (int fd = 0; fd < descriptors_end(); fd++) {
        if (descriptor_is_shared(fd))
            return true;
    }
    return false;
}

static void prepare(void)
{
    if (shared_has_filter || !settings_get()->spec_count || preload_is_inside() ||
        thread_is_vfork_child())
        return;
    handover_if_possible();
    if (has_shared_socket())
        (void)RUN_INSIDE(client_open());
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
EXPORT __attribute__((no_sanitize("address"))) int prctl(int option, ...)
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
