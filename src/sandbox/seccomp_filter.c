/* This file builds the seccomp filter, which lists the gateway's system calls. */
#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/ioctl.h>
#include <linux/net.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"
#include "sandbox/confine.h"

/* An argument whose bits in `mask` must equal `value`. A mask of 0 is no condition. */
struct condition {
    unsigned argument;
    uint64_t mask;
    uint64_t value;
};

/* A system call, which is ignored on an architecture that lacks it. */
struct syscall_rule {
    int call;
    struct condition conditions[3];
};

#undef pread64 /* older musl defines it as pread */

/* clang-format off */
#define CALL(name) {.call = SCMP_SYS(name)}
#define CALL_IF(name, ...) {SCMP_SYS(name), {__VA_ARGS__}}
#define IS(argument, value) {argument, UINT32_MAX, value}
#define LACKS(argument, bits) {argument, bits, 0}
#define TYPE_IS(type) {1, 0xf, type}
#define SOCKET(domain, type, protocol) CALL_IF(socket, IS(0, domain), TYPE_IS(type), IS(2, protocol))
#define WRITING (O_ACCMODE | O_CREAT | O_TRUNC)
#define IOCTL_FAMILY ((uint32_t)_IOC_DIRMASK << _IOC_DIRSHIFT | _IOC_TYPEMASK << _IOC_TYPESHIFT)

static const struct syscall_rule always[] = {
    /* Data */
    CALL(read), CALL(readv), CALL(preadv2), CALL(write), CALL(writev),
    CALL(recv), CALL(recvfrom), CALL(recvmsg), CALL(recvmmsg),
    CALL(send), CALL(sendto), CALL(sendmsg), CALL(sendmmsg),

    /* Waiting and time */
    CALL(epoll_wait), CALL(epoll_pwait), CALL(epoll_ctl), CALL(poll), CALL(ppoll),
    CALL(timerfd_create), CALL(timerfd_settime), CALL(eventfd2), CALL(sched_yield),
    CALL(clock_gettime), CALL(gettimeofday), CALL(time), CALL(restart_syscall),

    /* Sockets */
    CALL(shutdown), CALL(close),
    CALL(getsockopt), CALL(setsockopt), CALL(getsockname), CALL(getpeername),
    CALL_IF(ioctl, IS(1, SIOCOUTQ)), CALL_IF(ioctl, IS(1, SIOCOUTQNSD)),
    CALL_IF(ioctl, IS(1, SIOCINQ)), CALL_IF(ioctl, IS(1, TUNSETOFFLOAD)),

    /* Memory, none of it executable, and the regions of links */
    CALL(brk), CALL(munmap), CALL(mremap), CALL(madvise),
    CALL_IF(mmap, LACKS(2, PROT_EXEC)), CALL_IF(mprotect, LACKS(2, PROT_EXEC)),
    CALL(memfd_create), CALL(ftruncate), CALL(fstatfs),
    CALL_IF(fcntl, IS(1, F_ADD_SEALS)), CALL_IF(fcntl, IS(1, F_GET_SEALS)),
    CALL_IF(fcntl, IS(1, F_GETPIPE_SZ)), CALL_IF(fcntl, IS(0, STDERR_FILENO), IS(1, F_SETPIPE_SZ)),
    CALL_IF(prlimit64, IS(0, 0), {2, UINT64_MAX, 0}),

    /* musl adds O_LARGEFILE to the first, and follows the second with the third. */
    CALL_IF(fcntl, IS(1, F_SETFL), {2, UINT32_MAX ^ O_LARGEFILE, O_NONBLOCK}),
    CALL_IF(fcntl, IS(1, F_DUPFD_CLOEXEC)), CALL_IF(fcntl, IS(1, F_SETFD), IS(2, FD_CLOEXEC)),

    /* The resolver's configuration */
    CALL(pread64),
    CALL(stat), CALL(lstat), CALL(fstat), CALL(newfstatat), CALL(statx), CALL(lseek),
    CALL(uname), CALL_IF(ioctl, IS(1, SIOCGIFINDEX)), CALL_IF(ioctl, IS(1, TCGETS)),

    /* The process itself */
    CALL(getrandom), CALL(getpid), CALL(gettid), CALL(getuid), CALL(geteuid), CALL(futex),
    CALL(sysinfo), CALL(rt_sigprocmask), CALL(rt_sigreturn), CALL(wait4), CALL(exit_group),
};

static const struct syscall_rule for_new_sockets[] = {
    SOCKET(AF_INET, SOCK_STREAM, 0), SOCKET(AF_INET6, SOCK_STREAM, 0),
    SOCKET(AF_INET, SOCK_STREAM, IPPROTO_TCP), SOCKET(AF_INET6, SOCK_STREAM, IPPROTO_TCP),
    SOCKET(AF_INET, SOCK_DGRAM, 0), SOCKET(AF_INET6, SOCK_DGRAM, 0),
    SOCKET(AF_INET, SOCK_DGRAM, IPPROTO_UDP), SOCKET(AF_INET6, SOCK_DGRAM, IPPROTO_UDP),
    SOCKET(AF_INET, SOCK_DGRAM, IPPROTO_ICMP), SOCKET(AF_INET6, SOCK_DGRAM, IPPROTO_ICMPV6),
    CALL(bind), CALL(listen), CALL(accept4), CALL(connect),
};

static const struct syscall_rule for_unix_seqpacket[] = {SOCKET(AF_UNIX, SOCK_SEQPACKET, 0)};
static const struct syscall_rule for_unix_stream[] = {SOCKET(AF_UNIX, SOCK_STREAM, 0)};

/* The grant and event devices' requests have no direction. The other calls are libxenstore's. */
static const struct syscall_rule for_xen[] = {
    CALL_IF(ioctl, {1, IOCTL_FAMILY, _IO('G', 0)}), CALL_IF(ioctl, {1, IOCTL_FAMILY, _IO('E', 0)}),
    CALL_IF(rt_sigaction, IS(0, SIGPIPE)), CALL(clock_nanosleep),
};

/* A thread, and no process or namespace. With its first one, glibc handles a signal of its own. */
#define NAMESPACES (CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | \
                    CLONE_NEWPID | CLONE_NEWNET)
#define GLIBC_SIGSETXID 33
static const struct syscall_rule for_threads[] = {
    CALL(exit), CALL(set_robust_list), CALL(rseq), CALL(sched_getaffinity), CALL(epoll_create1),
    CALL_IF(prctl, IS(0, PR_SET_NAME)), CALL_IF(rt_sigaction, IS(0, GLIBC_SIGSETXID)),
};

/* No filter can see the flags of clone3(), and glibc falls back to clone(). musl tries the other. */
static const struct syscall_rule absent_for_threads[] = {CALL(clone3), CALL(membarrier)};

static const struct syscall_rule for_sanitizer[] = {
    CALL(clone), CALL(exit), CALL(ptrace), CALL(prctl), CALL(getppid), CALL(getdents),
    CALL(getdents64), CALL(readlink), CALL(rt_sigaction), CALL(sigaltstack), CALL(pipe2),
    CALL(sched_getaffinity), CALL_IF(fcntl, IS(1, F_SETFD)), CALL(nanosleep), CALL(clock_nanosleep),
};

/* Libraries try these, and cope with a refusal. Only a sanitizer may open files. */
static const struct syscall_rule opening[] = {
    CALL_IF(openat, LACKS(2, WRITING)), CALL_IF(open, LACKS(1, WRITING)),
};

/* Libraries try these, and cope with a refusal. The file helper removes files. */
static const struct syscall_rule refused[] = {
    CALL_IF(socket, IS(0, AF_UNIX), TYPE_IS(SOCK_DGRAM)),
    CALL(unlink), CALL(unlinkat),
};

/* What 32-bit machines have beside a call, for wider offsets, ids and times. Arguments match. */
#define WIDER(name, wider) {SCMP_SYS(name), SCMP_SYS(wider)}
static const struct {
    int call;
    int wider;
} wider_calls[] = {
    WIDER(mmap, mmap2), WIDER(fcntl, fcntl64), WIDER(lseek, _llseek), WIDER(ftruncate, ftruncate64),
    WIDER(stat, stat64), WIDER(lstat, lstat64), WIDER(fstat, fstat64), WIDER(newfstatat, fstatat64),
    WIDER(fstatfs, fstatfs64), WIDER(getuid, getuid32), WIDER(geteuid, geteuid32),
    WIDER(clock_gettime, clock_gettime64), WIDER(clock_nanosleep, clock_nanosleep_time64),
    WIDER(timerfd_settime, timerfd_settime64), WIDER(ppoll, ppoll_time64),
    WIDER(recvmmsg, recvmmsg_time64), WIDER(futex, futex_time64),
};

static const struct syscall_rule for_32_bits[] = {CALL(sigreturn), CALL(waitpid), CALL(ugetrlimit)};
/* clang-format on */

#if defined(SYS_socketcall) && defined(SYS_socket)
/* The C library's own may go through socketcall(), whose arguments no filter can see. */
int socket(int domain, int type, int protocol)
{
    return (int)syscall(SYS_socket, domain, type, protocol);
}
#endif

struct builder {
    scmp_filter_ctx filter;
    uint32_t architecture;
    int result; /* the first failure */
};

static bool has_32_bits(const struct builder *builder)
{
    return !(builder->architecture & __AUDIT_ARCH_64BIT);
}

static void add_call(struct builder *builder, uint32_t action, int call,
                     const struct syscall_rule *rule)
{
    struct scmp_arg_cmp tests[ARRAY_LENGTH(rule->conditions)];
    unsigned used = 0;
    for (; used < ARRAY_LENGTH(tests) && rule->conditions[used].mask; used++) {
        const struct condition *condition = &rule->conditions[used];
        tests[used] = (struct scmp_arg_cmp){condition->argument, SCMP_CMP_MASKED_EQ,
                                            condition->mask, condition->value};
    }
    if (!builder->result)
        builder->result = seccomp_rule_add_array(builder->filter, action, call, used, tests);
}

static void add(struct builder *builder, uint32_t action, const struct syscall_rule *rules,
                size_t count)
{
    for (const struct syscall_rule *rule = rules; rule < rules + count; rule++) {
        /* On x86 the old mmap() takes its arguments in memory, where no filter can see them. */
        if (builder->architecture != SCMP_ARCH_X86 || rule->call != SCMP_SYS(mmap))
            add_call(builder, action, rule->call, rule);
        for (size_t i = 0; i < ARRAY_LENGTH(wider_calls) && has_32_bits(builder); i++) {
            if (wider_calls[i].call == rule->call)
                add_call(builder, action, wider_calls[i].wider, rule);
        }
    }
}

#define ALLOW(builder, rules) add(builder, SCMP_ACT_ALLOW, rules, ARRAY_LENGTH(rules))

static void allow_threads(struct builder *builder)
{
    const unsigned flags = builder->architecture == SCMP_ARCH_S390X ? 1 : 0;
    const struct syscall_rule cloning[] = {
        CALL_IF(clone, {flags, CLONE_THREAD | NAMESPACES, CLONE_THREAD}),
    };
    ALLOW(builder, cloning);
    ALLOW(builder, for_threads);
    add(builder, SCMP_ACT_ERRNO(ENOSYS), absent_for_threads, ARRAY_LENGTH(absent_for_threads));
}

static void add_all(struct builder *builder, const struct confinement *confinement)
{
    /* A SIGBUS that no guest has caused is raised again, and ends the process. */
    const struct syscall_rule for_bus_errors[] = {
        CALL_IF(rt_sigaction, IS(0, SIGBUS)),
        CALL_IF(tgkill, IS(0, (uint64_t)getpid()), IS(2, SIGBUS)),
        CALL_IF(tkill, IS(0, (uint64_t)getpid()), IS(1, SIGBUS)), /* musl's raise() */
    };
    ALLOW(builder, always);
    add(builder, SCMP_ACT_ERRNO(EACCES), refused, ARRAY_LENGTH(refused));
    add(builder, CONFINE_SPARES_SANITIZER ? SCMP_ACT_ALLOW : SCMP_ACT_ERRNO(EACCES), opening,
        ARRAY_LENGTH(opening));
    if (has_32_bits(builder))
        ALLOW(builder, for_32_bits);
    if (!confinement->opens_no_sockets)
        ALLOW(builder, for_new_sockets);
    if (confinement->connects_seqpacket)
        ALLOW(builder, for_unix_seqpacket);
    if (confinement->connects_stream)
        ALLOW(builder, for_unix_stream);
    if (confinement->maps_guest_memory)
        ALLOW(builder, for_bus_errors);
    if (confinement->uses_xen)
        ALLOW(builder, for_xen);
    if (confinement->starts_threads)
        allow_threads(builder);
    if (CONFINE_SPARES_SANITIZER)
        ALLOW(builder, for_sanitizer);
}

static struct builder begin(uint32_t architecture, uint32_t action)
{
    struct builder builder = {seccomp_init(action), architecture, 0};
    if (!builder.filter)
        builder.result = -ENOSYS;
    else if (architecture != seccomp_arch_native() &&
             !(builder.result = seccomp_arch_remove(builder.filter, SCMP_ARCH_NATIVE)))
        builder.result = seccomp_arch_add(builder.filter, architecture);
    return builder;
}

static int finish(const struct builder *builder, filter_consumer *use, void *context)
{
    const int result = builder->result ? builder->result : use(builder->filter, context);
    seccomp_release(builder->filter);
    return result;
}

/*
 * libseccomp repeats each rule for socket() as one for socketcall(), with conditions on what are
 * not its arguments there. A second filter overrules those.
 */
int filter_build(const struct confinement *confinement, uint32_t architecture, filter_consumer *use,
                 void *context)
{
    static const struct syscall_rule hidden[] = {CALL_IF(socketcall, IS(0, SYS_SOCKET))};
    const bool has_socketcall = seccomp_syscall_resolve_name_arch(architecture, "socketcall") >= 0;
    if (has_socketcall) {
        struct builder second = begin(architecture, SCMP_ACT_ALLOW);
        add(&second, SCMP_ACT_ERRNO(EACCES), hidden, ARRAY_LENGTH(hidden));
        const int result = finish(&second, use, context);
        if (result < 0)
            return result;
    }
    struct builder builder = begin(architecture, SCMP_ACT_TRAP);
    if (has_socketcall)
        ALLOW(&builder, hidden);
    add_all(&builder, confinement);
    return finish(&builder, use, context);
}
