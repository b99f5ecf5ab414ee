#include "sandbox/supervisor.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "netns/userns.h"
#include "process/control_channel.h"
#include "process/log.h"
#include "process/process.h"

#define STATUS_SIGNALLED 128

struct supervisor {
    struct child subreaper;
    struct child gateway;
    int signals;
};

/* ---- Starting ---- */

static int fork_children(struct supervisor *supervisor, const struct sandbox_options *options,
                         gateway_main *run_gateway, const void *context, struct sheaf_error *error)
{
    struct inherited_signals inherited;
    sigprocmask(SIG_BLOCK, NULL, &inherited.mask);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &inherited.on_child);
    prctl(PR_SET_CHILD_SUBREAPER, 1UL);
    int pid = control_fork(&supervisor->subreaper, error);
    if (pid == 0)
        subreaper_main(supervisor->subreaper.channel, options, &inherited);
    if (pid > 0)
        pid = control_fork(&supervisor->gateway, error);
    if (pid == 0) {
        descriptor_close(&supervisor->subreaper.channel);
        exit(run_gateway(supervisor->gateway.channel, context));
    }
    return MIN(pid, 0);
}

/* The children start in parallel, until the gateway needs the subreaper's TAP device. */
static int start(struct supervisor *supervisor, struct sheaf_error *error)
{
    const int subreaper = supervisor->subreaper.channel;
    struct control_message device;
    int result = control_await_ready(subreaper, SUBREAPER_NAME, NULL, error);
    if (!result)
        result = userns_map_ids(supervisor->subreaper.pid, error);
    if (result < 0)
        return result;
    control_send_kind(subreaper, CONTROL_READY);
    result = control_await_ready(subreaper, SUBREAPER_NAME, &device, error);
    if (result < 0)
        return result;
    control_send(supervisor->gateway.channel, &device);
    descriptors_close(&device.descriptors);
    result = control_await_ready(supervisor->gateway.channel, "the gateway", NULL, error);
    if (result < 0)
        return result;
    const sigset_t all = process_block_signals();
    supervisor->signals = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK);
    if (supervisor->signals < 0)
        return error_out_of_resources(error, -errno, "start the command");
    control_send_kind(subreaper, CONTROL_READY);
    descriptors_drop_inherited();
    return 0;
}

/* ---- While the command runs ---- */

/* Which of the supervisor's descriptors are readable. */
struct readiness {
    bool subreaper, gateway, signals;
};

static struct readiness await_input(const struct supervisor *supervisor)
{
    struct pollfd fds[] = {{.fd = supervisor->subreaper.channel, .events = POLLIN},
                           {.fd = supervisor->gateway.channel, .events = POLLIN},
                           {.fd = supervisor->signals, .events = POLLIN}};
    poll(fds, ARRAY_LENGTH(fds), -1);
    return (struct readiness){fds[0].revents, fds[1].revents, fds[2].revents};
}

/* Whether the kernel sent the signal to every process of the job. */
static bool is_from_terminal(const struct signalfd_siginfo *signal)
{
    if (signal->ssi_code != SI_KERNEL)
        return false;
    const uint32_t number = signal->ssi_signo;
    if (number == SIGHUP || number == SIGCONT)
        return getsid(0) != getpid(); /* a hang-up reaches the session's leader alone */
    return number == SIGINT || number == SIGQUIT || number == SIGTSTP || number == SIGTTIN ||
           number == SIGTTOU || number == SIGWINCH;
}

/* The message's number is 0 if the signal concerns only this process. */
static struct control_message read_signal(const struct supervisor *supervisor)
{
    struct signalfd_siginfo signal;
    struct control_message message = {.kind = CONTROL_SIGNAL};
    if (read(supervisor->signals, &signal, sizeof signal) != sizeof signal)
        return message;
    message.sender = is_from_terminal(&signal) ? SENDER_TERMINAL : (pid_t)signal.ssi_pid;
    const bool is_about_child = signal.ssi_signo == SIGCHLD && signal.ssi_code > 0;
    if (!is_about_child && message.sender != getpid() &&
        message.sender != supervisor->subreaper.pid)
        message.number = (int)signal.ssi_signo;
    return message;
}

/*
 * Stops or kills this process with a signal that is blocked. The subreaper sends its next message
 * before it sends SIGCONT, which cancels a pending stop. So if no message is there once the stop is
 * pending, no wake-up can be missed.
 */
static void raise_blocked(const struct supervisor *supervisor, int number)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    signal(number, SIG_DFL);
    raise(number);
    if (poll(&(struct pollfd){.fd = supervisor->subreaper.channel, .events = POLLIN}, 1, 0) == 0) {
        sigprocmask(SIG_UNBLOCK, &set, NULL);
        sigprocmask(SIG_BLOCK, &set, NULL);
    }
}

static void on_gateway_death(struct supervisor *supervisor, struct sheaf_error *error)
{
    const struct control_message last = control_receive(supervisor->gateway.channel);
    descriptor_close(&supervisor->gateway.channel);
    error_set(error, 0, "the gateway died, so the command was ended: %s",
              last.kind == CONTROL_ERROR ? last.error.text
                                         : "if nobody killed it, look for the cause in dmesg");
    control_send_kind(supervisor->subreaper.channel, CONTROL_FINISH);
}

/* Returns the command's wait status, or -errno. */
static int await_command(struct supervisor *supervisor, struct sheaf_error *error)
{
    for (;;) {
        const struct readiness ready = await_input(supervisor);
        if (ready.gateway)
            on_gateway_death(supervisor, error);
        if (ready.signals) {
            const struct control_message signal = read_signal(supervisor);
            if (signal.number)
                control_send(supervisor->subreaper.channel, &signal);
            continue;
        }
        if (!ready.subreaper)
            continue;
        const struct control_message message = control_receive(supervisor->subreaper.channel);
        if (message.kind == CONTROL_ERROR)
            return error_set(error, -EIO, "%s", message.error.text);
        if (message.kind != CONTROL_WAIT_STATUS)
            return error_set(error, -EPIPE,
                             "the command's parent, " SUBREAPER_NAME ", was killed, so the command "
                             "was ended; send signals to sheaf itself");
        if (WIFSTOPPED(message.number))
            raise_blocked(supervisor,
                          WSTOPSIG(message.number) == SIGSTOP ? SIGTSTP : WSTOPSIG(message.number));
        else if (!WIFCONTINUED(message.number))
            return supervisor->gateway.channel < 0 ? -EPIPE : message.number;
    }
}

/* ---- Ending ---- */

/* Waits until the gateway has taken what the command wrote, or the user interrupts. */
static void await_drain(struct supervisor *supervisor)
{
    descriptor_close(&supervisor->subreaper.channel);
    kill(-supervisor->gateway.pid, SIGCONT); /* the command may have stopped it */
    control_send_kind(supervisor->gateway.channel, CONTROL_FINISH);
    for (struct readiness ready; !(ready = await_input(supervisor)).gateway;) {
        const int number = ready.signals ? read_signal(supervisor).number : 0;
        if (number == SIGINT || number == SIGTERM || number == SIGHUP || number == SIGQUIT)
            return;
    }
}

/* Has both children exit, and waits for them. Returns false if the gateway has failed. */
static bool end_children(struct supervisor *supervisor)
{
    int status = 0;
    descriptor_close(&supervisor->subreaper.channel);
    descriptor_close(&supervisor->gateway.channel);
    if (supervisor->subreaper.pid && waitpid(supervisor->subreaper.pid, &status, 0) > 0 && status)
        process_kill_descendants(true);
    if (!supervisor->gateway.pid)
        return true;
    waitpid(supervisor->gateway.pid, &status, 0);
    /* We inherit the file helper of a gateway that was killed. It exits, or leaves the group. */
    while (waitpid(-supervisor->gateway.pid, NULL, WNOHANG) >= 0)
        poll(NULL, 0, 1);
    return status == 0;
}

int supervisor_run(const struct sandbox_options *options, gateway_main *run_gateway,
                   const void *context)
{
    struct supervisor supervisor = {.subreaper.channel = -1, .gateway.channel = -1, .signals = -1};
    struct sheaf_error error;
    int status = fork_children(&supervisor, options, run_gateway, context, &error);
    if (!status)
        status = start(&supervisor, &error);
    if (!status)
        status = await_command(&supervisor, &error);
    if (status >= 0)
        await_drain(&supervisor);
    descriptor_close(&supervisor.signals);
    if (!end_children(&supervisor) && status == 0)
        status = error_set(
            &error, -EIO,
            "the command succeeded, but the gateway failed to deliver or record everything");
    if (status < 0) {
        log_message("%s", error.text);
        return STATUS_FAILED;
    }
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    prctl(PR_SET_DUMPABLE, 0UL); /* the command's core dump is the one to keep */
    raise_blocked(&supervisor, WTERMSIG(status));
    return STATUS_SIGNALLED + WTERMSIG(status); /* the first process of a pid namespace gets here */
}
