/*
 * The keeper leaves the caller's session, so that a signal to the whole job, SIGKILL too, spares it
 * for the cleaning up. The command stays there, as if the caller had started it.
 */
#include "sandbox/subreaper.h"

#include <errno.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "cli/gateway/ancestors.h"
#include "netns/interface.h"
#include "netns/tcp_sockets.h"
#include "netns/userns.h"
#include "os/small_file.h"
#include "process/control_channel.h"
#include "process/descriptors.h"
#include "process/exec.h"
#include "process/process_tree.h"
#include "sandbox/bind_mounts.h"

#define GRACE (2 * SECOND)
#define MEND_PAUSE_LEAST MILLISECOND
#define MEND_PAUSE_MOST SECOND

/* Closing an inotify descriptor takes milliseconds, which a short run is spared. */
#define WATCH_DELAY SECOND

struct keeper {
    int channel;
    pid_t supervisor;
    pid_t job; /* the caller's process group */
    pid_t command;
    int starter;  /* a note here lets the command start */
    int children; /* readable when one has changed */
    struct covers covers;
    uint64_t watch_from;
    uint64_t mend_at;
    uint64_t mend_pause;
    uint64_t kill_at;
};

static _Noreturn void become_command(char **words, int starter, const struct heritage *heritage)
{
    prctl(PR_SET_PDEATHSIG, (unsigned long)SIGKILL);
    sigaction(SIGCHLD, &heritage->on_child, NULL);
    sigprocmask(SIG_SETMASK, &heritage->mask, NULL);
    if (control_receive(starter).kind != CONTROL_READY)
        _exit(STATUS_FAILED);
    exec_or_exit(words);
}

/* It exists before the run starts, so that no signal from the terminal can miss it. */
static int fork_command(struct keeper *keeper, char **words, const struct heritage *heritage,
                        struct sheaf_error *error)
{
    int ends[2];
    sigset_t child_signal;
    const int result = control_open_channel(ends, error);
    if (result < 0)
        return result;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    keeper->children = signalfd(-1, &child_signal, SFD_CLOEXEC);
    process_become_subreaper();
    keeper->command = keeper->children < 0 ? -1 : fork();
    if (keeper->command < 0)
        return error_set(error, -errno,
                         "cannot start the command: %s; check the limits in 'ulimit -a'",
                         strerror(errno));
    if (keeper->command == 0) {
        close(keeper->channel);
        close(ends[0]);
        become_command(words, ends[1], heritage);
    }
    close(ends[1]);
    keeper->starter = ends[0];
    setsid();
    umask(0);
    return 0;
}

static int enter_namespaces(const struct keeper *keeper, struct sheaf_error *error)
{
    int result = userns_unshare(error);
    if (result < 0)
        return result;
    control_send_ready(keeper->channel, NULL);
    result = control_await_ready(keeper->channel, "sheaf", NULL, error);
    prctl(PR_SET_DUMPABLE, 0UL);
    return result;
}

static int make_network(const struct keeper *keeper, const struct gateway_options *options,
                        struct sheaf_error *error)
{
    const int tap = interface_attach(INTERFACE_NAME, true, error);
    if (tap < 0)
        return tap;
    /* The gateway is near, so a longer queue of unsent bytes would only fall out of the cache. */
    small_file_write("/proc/sys/net/ipv4/tcp_notsent_lowat", "65536");
    /*
     * The gateway resets a connection whose peer is gone, so no count of probes need end one: not a
     * closed socket that waits for a late reader, nor any while the gateway is stopped. The first
     * number also limits the back-off, which ends an orphan if it reaches the second.
     */
    small_file_write("/proc/sys/net/ipv4/tcp_retries2", "254");
    small_file_write("/proc/sys/net/ipv4/tcp_orphan_retries", "255");
    struct descriptors network = {.count = 1, .fds = {tap}};
    socket_table_open(&network);
    const struct interface_plan plan = {.name = INTERFACE_NAME,
                                        .mtu = options->mtu,
                                        .gateway_mac = network_gateway_mac(&options->network)};
    const int result = interface_configure(&plan, &options->network, error);
    if (!result)
        control_send_ready(keeper->channel, &network);
    descriptors_close(&network);
    return result;
}

static int start(struct keeper *keeper, const struct gateway_options *options,
                 const struct heritage *heritage, struct sheaf_error *error)
{
    int result = enter_namespaces(keeper, error);
    if (!result)
        result = fork_command(keeper, options->command, heritage, error);
    if (!result)
        result = make_network(keeper, options, error);
    if (!result)
        result = bind_mounts_init(&keeper->covers, &options->network, error);
    if (!result)
        result = control_await_ready(keeper->channel, "sheaf", NULL, error);
    /* Only now has the gateway made its files. */
    for (size_t i = 0; i < options->file_count && !result; i++)
        result = bind_mount_read_only(options->files[i], error);
    if (result < 0)
        return result;
    if (interface_allow_ping_and_low_ports(error) < 0)
        log_message("%s", error->text);
    control_send_ready(keeper->starter, NULL);
    close(keeper->starter);
    descriptors_drop_inherited();
    return 0;
}

static void pass_signal(const struct keeper *keeper, const struct note *note)
{
    const pid_t group = getpgid(keeper->command);
    const bool is_in_job = group == keeper->job;
    if (note->sender == keeper->command || (note->sender == SENDER_TERMINAL && is_in_job))
        return;
    /* Had the caller started the command, a group that it leads would be the job. */
    const bool is_for_job = note->sender == SENDER_TERMINAL || note->number == SIGCONT;
    const pid_t target = is_for_job && group == keeper->command ? -group : keeper->command;
    /* With no parent in its session, that group would ignore Ctrl-Z. A shell's job must not. */
    const bool must_stop =
        note->number == SIGTSTP && target < 0 && getsid(keeper->supervisor) != keeper->job;
    kill(target, must_stop ? SIGSTOP : note->number);
}

/* Each of these returns whether the run goes on. */
static bool obey(struct keeper *keeper)
{
    const struct note note = control_receive(keeper->channel);
    if (note.kind == CONTROL_SIGNAL) {
        pass_signal(keeper, &note);
    } else if (note.kind == CONTROL_FINISH) {
        kill(keeper->command, SIGTERM);
        kill(keeper->command, SIGCONT);
        keeper->kill_at = sheaf_now() + GRACE;
    }
    return note.kind != CONTROL_CLOSED;
}

static bool reap(const struct keeper *keeper)
{
    struct signalfd_siginfo unused;
    if (read(keeper->children, &unused, sizeof unused) < 0)
        return true;
    int status;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
        if (child != keeper->command)
            continue;
        const bool has_ended = WIFEXITED(status) || WIFSIGNALED(status);
        if (has_ended)
            process_kill_descendants();
        control_send(keeper->channel,
                     &(struct note){.kind = CONTROL_WAIT_STATUS, .number = status});
        /* The supervisor stops when the command does, and cannot read then. */
        if (!WIFSTOPPED(status) && getppid() == keeper->supervisor)
            kill(keeper->supervisor, SIGCONT);
        if (has_ended)
            return false;
    }
    return true;
}

static void mend(struct keeper *keeper)
{
    const bool is_watched = sheaf_now() >= keeper->watch_from && bind_mounts_watch(&keeper->covers);
    const bool is_whole = bind_mounts_restore(&keeper->covers);
    const uint64_t pause = is_whole ? MEND_PAUSE_MOST : keeper->mend_pause;
    keeper->mend_at = is_whole && is_watched ? NEVER : sheaf_now() + pause;
    keeper->mend_pause = is_whole ? MEND_PAUSE_LEAST : MIN(2 * keeper->mend_pause, MEND_PAUSE_MOST);
}

static int milliseconds_until(uint64_t deadline)
{
    const uint64_t now = sheaf_now();
    return deadline == NEVER ? -1 : (int)((MAX(deadline, now) - now) / MILLISECOND + 1);
}

static void keep(struct keeper *keeper)
{
    keeper->watch_from = sheaf_now() + WATCH_DELAY;
    for (;;) {
        struct pollfd watched[] = {
            {.fd = keeper->channel, .events = POLLIN},
            {.fd = keeper->children, .events = POLLIN},
            {.fd = keeper->covers.changes, .events = POLLPRI},
            {.fd = keeper->covers.inotify, .events = POLLIN},
        };
        const int timeout = milliseconds_until(MIN(keeper->mend_at, keeper->kill_at));
        if (poll(watched, ARRAY_LENGTH(watched), timeout) < 0)
            continue;
        if ((watched[0].revents && !obey(keeper)) || (watched[1].revents && !reap(keeper)))
            return;
        if (watched[2].revents || watched[3].revents || sheaf_now() >= keeper->mend_at)
            mend(keeper);
        if (sheaf_now() >= keeper->kill_at) {
            kill(keeper->command, SIGKILL);
            keeper->kill_at = NEVER;
        }
    }
}

_Noreturn void keeper_main(int channel, const struct gateway_options *options,
                           const struct heritage *heritage)
{
    struct keeper keeper = {.channel = channel,
                            .supervisor = getppid(),
                            .job = getpgrp(),
                            .mend_pause = MEND_PAUSE_LEAST,
                            .kill_at = NEVER};
    struct sheaf_error error;
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    prctl(PR_SET_NAME, SUBREAPER_NAME); /* `pkill -9 sheaf` must spare it too */
    if (start(&keeper, options, heritage, &error) < 0)
        control_send_error(channel, &error);
    else
        keep(&keeper);
    process_kill_descendants();
    _exit(STATUS_DONE);
}
