#include "preload/process/privileges.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "config/spec.h"
#include "preload/launch/settings.h"
#include "preload/libc.h"

struct capabilities {
    struct __user_cap_data_struct words[_LINUX_CAPABILITY_U32S_3];
};

/* `number` is SYS_capget or SYS_capset. */
static void call_with(long number, struct capabilities *capabilities)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    (void)REAL(syscall)(number, &header, capabilities->words);
}

/* The ambient set cannot exceed the inheritable one, which this empties. */
static void keep_only(uint32_t effective, uint32_t permitted)
{
    call_with(SYS_capset, &(struct capabilities){{{effective, permitted, 0}}});
}

static bool is_forbidden(const char *path, int mode)
{
    return faccessat(AT_FDCWD, path, mode, AT_EACCESS) < 0 && errno == EACCES;
}

/* A link connects to its socket again when the peer restarts, or removes it at the end. */
static bool any_link_is_forbidden(void)
{
    for (size_t i = 0; i < settings_get()->spec_count; i++) {
        struct spec spec;
        struct sheaf_error error;
        if (spec_parse(settings_get()->specs[i], &spec, &error) < 0 || !spec_has_path(&spec))
            continue;
        const char *slash = strrchr(spec.name, '/');
        char folder[sizeof spec.name + 1];
        snprintf(folder, sizeof folder, "%.*s.", slash ? (int)(slash + 1 - spec.name) : 0,
                 spec.name);
        if (is_forbidden(spec.name, W_OK) || is_forbidden(folder, W_OK | X_OK))
            return true;
    }
    return false;
}

/* After seteuid(), the real and the saved ID would be a way back. libc's calls take locks. */
static void keep_effective_ids(void)
{
#ifdef SYS_setresuid32
    (void)REAL(syscall)(SYS_setresgid32, getegid(), getegid(), getegid());
    (void)REAL(syscall)(SYS_setresuid32, geteuid(), geteuid(), geteuid());
#else
    (void)REAL(syscall)(SYS_setresgid, getegid(), getegid(), getegid());
    (void)REAL(syscall)(SYS_setresuid, geteuid(), geteuid(), geteuid());
#endif
}

void privileges_drop(void)
{
    struct capabilities own = {0};
    call_with(SYS_capget, &own);
    const uint32_t override = own.words[0].effective & CAP_TO_MASK(CAP_DAC_OVERRIDE);
    /* Only a process with CAP_SETPCAP may shrink the bounding set. */
    keep_only(own.words[0].permitted & CAP_TO_MASK(CAP_SETPCAP), own.words[0].permitted);
    for (unsigned long bit = 0; REAL(syscall)(SYS_prctl, PR_CAPBSET_DROP, bit, 0UL, 0UL, 0UL) == 0;)
        bit++;
    (void)REAL(syscall)(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL);
    keep_only(0, override);
    keep_effective_ids();
    const uint32_t needed = override && any_link_is_forbidden() ? override : 0;
    keep_only(needed, needed);
}
