/*
 * The subreaper is the parent of a sandboxed command. It makes the namespaces, starts the command,
 * keeps the bind mounts in place, and at the end kills all that the command left. It leaves the
 * caller's session, so that even a SIGKILL to the whole job leaves it alive to clean up. The
 * command stays in that session, as if the caller had started it.
 */
#include <errno.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "netns/userns.h"
#include "process/log.h"
#include "process/process.h"
#include "sandbox/bind_mounts.h"
#include "sandbox/supervisor.h"

#define KILL_DELAY (2 * SECOND) /* from SIGTERM to SIGKILL */

struct subreaper {
    int channel;
    pid_t supervisor;
    pid_t job; /* the caller's process group */
    struct child command;
    struct sheaf_loop *loop;
    struct sheaf_timer *kill_timer;
    bool is_done;
};

/* ---- While the command runs ---- */

static void forward_signal(const struct subreaper *subreaper, int number, pid_t sender)
{
    const pid_t command = subreaper->command.pid;
    const pid_t group = getpgid(command);
    if (sender == command || (sender == SENDER_TERMINAL && group == subreaper->job))
        return;
    /* Had the caller started the command, a group that it leads would be the job. */
    const bool is_for_job = sender == SENDER_TERMINAL || number == SIGCONT;
    const pid_t target = is_for_job && group == command ? -group : command;
    /* With no parent in its session, that group would ignore Ctrl-Z. A shell's job must not. */
    const bool must_stop =
        number == SIGTSTP && target < 0 && getsid(subreaper->supervisor) != subreaper->job;
    kill(target, must_stop ? SIGSTOP : number);
}

/* Each handler checks `is_done`, since the pid of a command that was reaped may be another's. */
static void on_supervisor(int channel, unsigned events, void *context)
{
    (void)events;
    struct subreaper *subreaper = context;
    const struct control_message message = control_receive(channel);
    subreaper->is_done |= message.kind == CONTROL_CLOSED;
    if (subreaper->is_done)
        return;
    if (message.kind == CONTROL_SIGNAL) {
        forward_signal(subreaper, message.number, message.sender);
    } else if (message.kind == CONTROL_FINISH) {
        kill(subreaper->command.pid, SIGTERM);
        kill(subreaper->command.pid, SIGCONT);
        sheaf_timer_set(subreaper->kill_timer, sheaf_now() + KILL_DELAY);
    }
}

static void on_kill_timer(void *context)
{
    const struct subreaper *subreaper = context;
    if (!subreaper->is_done)
        kill(subreaper->command.pid, SIGKILL);
}

static void on_sigchld(int fd, unsigned events, void *context)
{
    (void)events;
    struct subreaper *subreaper = context;
    struct signalfd_siginfo ignored;
    if (read(fd, &ignored, sizeof ignored) < 0)
        return;
    int status;
    for (pid_t child; !subreaper->is_done &&
                      (child = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
        if (child != subreaper->command.pid)
            continue;
        subreaper->is_done = WIFEXITED(status) || WIFSIGNALED(status);
        if (subreaper->is_done)
            process_kill_descendants(false);
        control_send(subreaper->channel,
                     &(struct control_message){.kind = CONTROL_WAIT_STATUS, .number = status});
        /* The supervisor stops when the command does, and cannot read then. */
        if (!WIFSTOPPED(status) && getppid() == subreaper->supervisor)
            kill(subreaper->supervisor, SIGCONT);
    }
}

/* ---- Starting ---- */

/* It forks long before the command starts, so that no signal from the terminal is missed. */
static int fork_command(struct subreaper *subreaper, char **command,
                        const struct inherited_signals *inherited, struct sheaf_error *error)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1UL); /* orphans become ours, however they detach themselves */
    const int pid = control_fork(&subreaper->command, error);
    if (pid == 0) {
        close(subreaper->channel);
        prctl(PR_SET_PDEATHSIG, (unsigned long)SIGKILL);
        sigaction(SIGCHLD, &inherited->on_child, NULL);
        sigprocmask(SIG_SETMASK, &inherited->mask, NULL);
        if (control_receive(subreaper->command.channel).kind != CONTROL_READY)
            _exit(STATUS_FAILED);
        exec_or_exit(command);
    }
    setsid();
    umask(0);
    return MIN(pid, 0);
}

static int open_loop(struct subreaper *subreaper, struct sheaf_error *error)
{
    struct sheaf_watch *unused;
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    const int children = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    int result = children < 0 ? -errno : sheaf_loop_new(&subreaper->loop);
    struct sheaf_loop *loop = subreaper->loop;
    if (!result)
        result = sheaf_watch_new(loop, subreaper->channel, SHEAF_READABLE, on_supervisor, subreaper,
                                 &unused);
    if (!result)
        result = sheaf_watch_new(loop, children, SHEAF_READABLE, on_sigchld, subreaper, &unused);
    if (!result)
        result = sheaf_timer_new(loop, on_kill_timer, subreaper, &subreaper->kill_timer);
    return result < 0 ? error_out_of_resources(error, result, "start the command") : 0;
}

static int start(struct subreaper *subreaper, const struct sandbox_options *options,
                 const struct inherited_signals *inherited, struct sheaf_error *error)
{
    int result = userns_unshare(error);
    if (result < 0)
        return result;
    control_send_kind(subreaper->channel, CONTROL_READY);
    result = control_await_ready(subreaper->channel, "sheaf", NULL, error);
    prctl(PR_SET_DUMPABLE, 0UL);
    if (!result)
        result = fork_command(subreaper, options->command, inherited, error);
    if (result < 0)
        return result;
    interface_tune_tcp();
    result = interface_hand_over(options->device, options->network, subreaper->channel, error);
    if (!result)
        result = open_loop(subreaper, error);
    if (!result)
        result = bind_mounts_start(subreaper->loop, options->network, error);
    if (!result)
        result = control_await_ready(subreaper->channel, "sheaf", NULL, error);
    /* Only now has the gateway made its files. */
    for (size_t i = 0; i < options->read_only_count && !result; i++)
        result = bind_mount_read_only(options->read_only_files[i], error);
    if (result < 0)
        return result;
    if (interface_allow_ping_and_low_ports(error) < 0)
        log_message("%s", error->text);
    control_send_kind(subreaper->command.channel, CONTROL_READY);
    descriptor_close(&subreaper->command.channel);
    descriptors_drop_inherited();
    return 0;
}

_Noreturn void subreaper_main(int channel, const struct sandbox_options *options,
                              const struct inherited_signals *inherited)
{
    struct subreaper subreaper = {.channel = channel, .supervisor = getppid(), .job = getpgrp()};
    struct sheaf_error error;
    process_block_signals();
    prctl(PR_SET_NAME, SUBREAPER_NAME);
    const int result = start(&subreaper, options, inherited, &error);
    if (result < 0)
        control_send_error(channel, &error);
    while (!result && !subreaper.is_done)
        sheaf_loop_run(subreaper.loop, NEVER);
    process_kill_descendants(false);
    _exit(STATUS_DONE);
}
