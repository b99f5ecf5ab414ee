#include "sandbox/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"
#include "process/log.h"

/* Every right of Landlock's first version. The filter has no call that a later one governs. */
#define ALL_FILE_ACCESS ((LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1)

static int drop_privileges(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    /* Only root may shrink the bounding set. Without exec it makes no difference. */
    for (unsigned long bit = 0; prctl(PR_CAPBSET_DROP, bit) == 0;)
        bit++;
    if (syscall(SYS_capset, &header, none) || prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL) ||
        prctl(PR_SET_DUMPABLE, 0UL))
        return -errno;
    return 0;
}

static void allow_reading(int ruleset, const char *path, uint64_t access)
{
    const struct landlock_path_beneath_attr rule = {.allowed_access = access,
                                                    .parent_fd = open(path, O_PATH | O_CLOEXEC)};
    if (rule.parent_fd < 0)
        return;
    syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0U);
    close(rule.parent_fd);
}

/*
 * The filter lets no file be opened. Landlock, where there is one, closes what the filter cannot
 * see: binding a Unix socket to a path, which makes a file.
 */
static int give_up_files(void)
{
    const struct landlock_ruleset_attr handled = {.handled_access_fs = ALL_FILE_ACCESS};
    const int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0U);
    /* It is not built in, not turned on, or forbidden by a container. */
    if (ruleset < 0)
        return errno == ENOSYS || errno == EOPNOTSUPP || errno == EPERM ? 0 : -errno;
    if (CONFINE_SPARES_SANITIZER) {
        allow_reading(ruleset, "/proc", LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR);
        allow_reading(ruleset, "/proc/self/exe", LANDLOCK_ACCESS_FS_READ_FILE);
        allow_reading(ruleset, "/usr/lib", LANDLOCK_ACCESS_FS_READ_FILE);
    }
    const int result = syscall(SYS_landlock_restrict_self, ruleset, 0U) ? -errno : 0;
    close(ruleset);
    return result;
}

/* The signal comes from our own call, so the C library is in no other state than a caller's. */
static void report_violation(int number, siginfo_t *signal, void *context)
{
    (void)number;
    (void)context;
    const char *name = seccomp_syscall_resolve_num_arch(signal->si_arch, signal->si_syscall);
    log_message("the gateway's confinement forbids the system call %s (%d); please report this",
                name ? name : "with this number", signal->si_syscall);
    _exit(STATUS_FAILED);
}

static int load(scmp_filter_ctx filter, void *context)
{
    (void)context;
    return seccomp_load(filter);
}

static int explain(struct sheaf_error *error, int result, const char *what, const char *cure)
{
    return error_set(error, -EPERM, "the gateway cannot give up %s: %s; %s", what,
                     strerror(-result), cure);
}

int confine(const struct confinement *confinement, struct sheaf_error *error)
{
    int result = drop_privileges();
    if (result < 0)
        return explain(error, result, "its privileges", "allow it capset() and prctl()");
    result = give_up_files();
    if (result < 0)
        return explain(error, result, "its access to files",
                       "check the limits in 'ulimit -a', or nest sandboxes less deeply");
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGSYS);
    sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = report_violation, .sa_flags = SA_SIGINFO},
              NULL);
    sigprocmask(SIG_UNBLOCK, &set, NULL);
    result = filter_build(confinement, seccomp_arch_native(), load, NULL);
    if (result < 0)
        return explain(error, result, "system calls", "use a kernel with CONFIG_SECCOMP_FILTER");
    return 0;
}
