/* The filter as other machines get it. libseccomp compiles it for them, and it is run here. */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/net.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"
#include "sandbox/confine.h"
#include "support/check.h"

#define FILTERS_MAX 2
#define REFUSED SCMP_ACT_ERRNO(EACCES)

/* libseccomp's name for it stands for socketcall(). */
#define X86_SOCKET 359

struct machine {
    uint32_t architecture;
    struct sock_filter programs[FILTERS_MAX][BPF_MAXINSNS];
    size_t count;
};

static struct machine x86 = {.architecture = SCMP_ARCH_X86};
static struct machine arm = {.architecture = SCMP_ARCH_ARM};
static const struct machine *const machines[] = {&x86, &arm};

static int compile(scmp_filter_ctx filter, void *context)
{
    struct machine *machine = context;
    const int file = memfd_create("filter", 0);
    assert_true(machine->count < FILTERS_MAX);
    assert_int_equal(seccomp_export_bpf(filter, file), 0);
    assert_true(pread(file, machine->programs[machine->count++], sizeof *machine->programs, 0) > 0);
    return close(file);
}

static uint32_t run(const struct sock_filter *step, const struct seccomp_data *call)
{
    for (uint32_t value = 0;; step++) {
        switch (step->code) {
        case BPF_LD | BPF_W | BPF_ABS:
            memcpy(&value, (const uint8_t *)call + step->k, sizeof value);
            break;
        case BPF_ALU | BPF_AND | BPF_K:
            value &= step->k;
            break;
        case BPF_JMP | BPF_JA:
            step += step->k;
            break;
        case BPF_JMP | BPF_JEQ | BPF_K:
            step += value == step->k ? step->jt : step->jf;
            break;
        default:
            assert_int_equal(step->code, BPF_RET | BPF_K);
            return step->k;
        }
    }
}

/* Of several filters the strictest wins, which here is the lowest. */
static uint32_t judge_number(const struct machine *machine, int number, const uint64_t arguments[3])
{
    const struct seccomp_data call = {.nr = number,
                                      .arch = machine->architecture,
                                      .args = {arguments[0], arguments[1], arguments[2]}};
    uint32_t verdict = SCMP_ACT_ALLOW;
    assert_true(number >= 0);
    for (size_t i = 0; i < machine->count; i++) {
        const uint32_t action = run(machine->programs[i], &call);
        verdict = MIN(verdict, action);
    }
    return verdict;
}

static uint32_t judge(const struct machine *machine, const char *name, uint64_t first,
                      uint64_t second, uint64_t third)
{
    const int number = machine == &x86 && strcmp(name, "socket") == 0
                           ? X86_SOCKET
                           : seccomp_syscall_resolve_name_arch(machine->architecture, name);
    return judge_number(machine, number, (const uint64_t[]){first, second, third});
}

static void the_wider_calls_are_allowed(void **state)
{
    static const char *const names[] = {
        "mmap2",           "_llseek",           "ftruncate64",  "stat64",          "lstat64",
        "fstat64",         "fstatat64",         "fstatfs64",    "getuid32",        "geteuid32",
        "clock_gettime64", "timerfd_settime64", "ppoll_time64", "recvmmsg_time64", "futex_time64",
        "sigreturn",       "ugetrlimit",        "prlimit64",
    };
    (void)state;
    for (size_t m = 0; m < ARRAY_LENGTH(machines); m++) {
        for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
            assert_int_equal(judge(machines[m], names[i], 0, 0, 0), SCMP_ACT_ALLOW);
        assert_int_equal(judge(machines[m], "fcntl64", 3, F_SETFL, O_NONBLOCK), SCMP_ACT_ALLOW);
    }
}

static void their_conditions_hold(void **state)
{
    (void)state;
    for (size_t m = 0; m < ARRAY_LENGTH(machines); m++) {
        const struct machine *machine = machines[m];
        assert_int_equal(judge(machine, "mmap2", 0, 4096, PROT_EXEC), SCMP_ACT_TRAP);
        assert_int_equal(judge(machine, "fcntl64", 3, F_SETOWN, 1), SCMP_ACT_TRAP);
        assert_int_equal(judge(machine, "prlimit64", 0, 0, 0x1000), SCMP_ACT_TRAP);
        assert_int_equal(judge(machine, "socket", AF_INET, SOCK_STREAM, 0), SCMP_ACT_ALLOW);
        assert_int_equal(judge(machine, "socket", AF_UNIX, SOCK_STREAM, 0), SCMP_ACT_TRAP);
        assert_int_equal(judge(machine, "socket", AF_INET, SOCK_RAW, 1), SCMP_ACT_TRAP);
    }
}

static void calls_that_hide_their_arguments_are_not_allowed(void **state)
{
    (void)state;
    assert_int_equal(judge(&x86, "mmap", 0x1000, 0, 0), SCMP_ACT_TRAP);
    for (uint64_t address = 0x1000; address < 0x1010; address++)
        assert_int_equal(judge(&x86, "socketcall", SYS_SOCKET, address, 0), REFUSED);
    assert_int_equal(judge(&x86, "socketcall", SYS_SOCKETPAIR, 0x1000, 0), SCMP_ACT_TRAP);
    assert_int_equal(judge(&x86, "socketcall", SYS_SENDMSG, 0x1000, 0), SCMP_ACT_ALLOW);
}

static int build(void **state)
{
    const struct confinement confinement = {0};
    (void)state;
    return filter_build(&confinement, x86.architecture, compile, &x86) ||
           filter_build(&confinement, arm.architecture, compile, &arm);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_wider_calls_are_allowed),
        cmocka_unit_test(their_conditions_hold),
        cmocka_unit_test(calls_that_hide_their_arguments_are_not_allowed),
    };
    return cmocka_run_group_tests(tests, build, NULL);
}
