/* The agent's commands that start, confine and end processes. PROGRAM is an agent's path. */
#include <errno.h>
#include <grp.h>
#include <spawn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <linux/filter.h>
#include <linux/seccomp.h>

#include "agent.h"

static long do_fork(char *const *words)
{
    (void)words;
    const pid_t child = fork();
    if (child == 0)
        serve();
    return child;
}

static long do_daemon(char *const *words)
{
    (void)words;
    if (daemon(0, 1) == 0)
        serve();
    return -1;
}

/* PROGRAM */
static long do_exec(char *const *words)
{
    return execl(words[0], words[0], control_path, NULL);
}

/* PROGRAM */
static long do_vfork(char *const *words)
{
    const pid_t child = vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */
    if (child == 0) {
        execl(words[0], words[0], control_path, NULL);
        _exit(127);
    }
    return child;
}

/* PROGRAM FD: the child has FD as stdin and stdout, and has nothing above stderr. */
static long do_inetd(char *const *words)
{
    const pid_t child = fork();
    if (child != 0)
        return child;
    dup2(int_of(words[1]), STDIN_FILENO);
    dup2(STDIN_FILENO, STDOUT_FILENO);
    for (int fd = STDERR_FILENO + 1; fd < 1024; fd++)
        close(fd);
    do_exec(words);
    perror(words[0]);
    _exit(127);
}

/* PROGRAM [FD]: with FD, the child has it as stdin alone. */
static long do_spawn(char *const *words)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    if (words[1]) {
        posix_spawn_file_actions_adddup2(&actions, int_of(words[1]), STDIN_FILENO);
        posix_spawn_file_actions_addclose(&actions, int_of(words[1]));
    }
    pid_t child;
    char *const arguments[] = {words[0], control_path, NULL};
    const int error = posix_spawn(&child, words[0], &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    errno = error;
    return error ? -1 : child;
}

/* PROGRAM: the shell starts it in the background. */
static long do_system(char *const *words)
{
    char command[512];
    snprintf(command, sizeof command, "%s %s &", words[0], control_path);
    return system(command); /* NOLINT(cert-env33-c) */
}

/* Returns the status of whichever child ends first. */
static long do_wait(char *const *words)
{
    (void)words;
    int status;
    return wait(&status) < 0 ? -1 : status;
}

static long do_setuid(char *const *words)
{
    const uid_t id = (uid_t)long_of(words[0]);
    return setgroups(0, NULL) == 0 && setgid(id) == 0 ? setuid(id) : -1;
}

static long do_chroot(char *const *words)
{
    return chroot(words[0]) == 0 ? chdir("/") : -1;
}

#define ALLOW(call)                                        \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), \
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

/* A sandbox like that of sshd: no new descriptors, and death for nearly every system call. */
static long do_seccomp(char *const *words)
{
    (void)words;
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        ALLOW(read),
        ALLOW(write),
        ALLOW(shutdown),
        ALLOW(close),
        ALLOW(exit_group),
        ALLOW(brk),
        ALLOW(mmap),
        ALLOW(munmap),
        ALLOW(madvise),
        ALLOW(futex),
        ALLOW(clock_gettime),
        ALLOW(getpid),
        ALLOW(rt_sigprocmask),
        ALLOW(ppoll),
        ALLOW(sigaltstack), /* for AddressSanitizer */
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    const struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){1, 1}) != 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0)
        return -1;
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

static long do_exit(char *const *words)
{
    (void)words;
    exit(0);
}

static long do_abort(char *const *words)
{
    (void)words;
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    abort();
}

const struct command process_commands[] = {
    {"fork", do_fork},     {"daemon", do_daemon}, {"exec", do_exec},       {"vfork", do_vfork},
    {"inetd", do_inetd},   {"spawn", do_spawn},   {"system", do_system},   {"wait", do_wait},
    {"setuid", do_setuid}, {"chroot", do_chroot}, {"seccomp", do_seccomp}, {"exit", do_exit},
    {"abort", do_abort},   {NULL, NULL},
};
