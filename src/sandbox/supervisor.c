/* Passes signals on to the command, and its stops and its end back to the caller. */
#include "sandbox/supervisor.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "process/control_channel.h"
#include "process/descriptors.h"
#include "process/log.h"
#include "process/process_tree.h"

#define STATUS_SIGNALLED 128

enum {
    KEEPER,
    GATEWAY,
    SIGNALS
};

static void hang_up(struct child *child)
{
    if (child->channel >= 0)
        close(child->channel);
    child->channel = -1;
}

static sigset_t set_of(int number)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    return set;
}

/* Whether the kernel sent it to every process of the job. */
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

/* Its number is 0 if the signal only concerns this process. */
static struct note take_signal(const struct supervisor *supervisor, int signals)
{
    struct signalfd_siginfo signal;
    struct note note = {.kind = CONTROL_SIGNAL};
    if (read(signals, &signal, sizeof signal) != sizeof signal)
        return note;
    note.sender = is_from_terminal(&signal) ? SENDER_TERMINAL : (pid_t)signal.ssi_pid;
    const bool is_news_of_child = signal.ssi_signo == SIGCHLD && signal.ssi_code > 0;
    if (!is_news_of_child && note.sender != getpid() && note.sender != supervisor->keeper.pid)
        note.number = (int)signal.ssi_signo;
    return note;
}

/*
 * The keeper writes its next note before it sends SIGCONT, which cancels a pending stop. So if no
 * note is there once the stop is pending, no wake-up can be missed.
 */
static void stop_too(const struct supervisor *supervisor, int number)
{
    number = number == SIGSTOP ? SIGTSTP : number;
    const sigset_t set = set_of(number);
    signal(number, SIG_DFL);
    raise(number);
    if (poll(&(struct pollfd){.fd = supervisor->keeper.channel, .events = POLLIN}, 1, 0) == 0) {
        sigprocmask(SIG_UNBLOCK, &set, NULL);
        sigprocmask(SIG_BLOCK, &set, NULL);
    }
}

static void lose_gateway(struct supervisor *supervisor, struct sheaf_error *error)
{
    const struct note note = control_receive(supervisor->gateway.channel);
    hang_up(&supervisor->gateway);
    error_set(error, 0, "the gateway died, so the command was ended: %s",
              note.kind == CONTROL_ERROR ? note.failure.text
                                         : "if nobody killed it, look for the cause in dmesg");
    control_send(supervisor->keeper.channel, &(struct note){.kind = CONTROL_FINISH});
}

static void await_news(const struct supervisor *supervisor, int signals, struct pollfd news[3])
{
    news[KEEPER] = (struct pollfd){.fd = supervisor->keeper.channel, .events = POLLIN};
    news[GATEWAY] = (struct pollfd){.fd = supervisor->gateway.channel, .events = POLLIN};
    news[SIGNALS] = (struct pollfd){.fd = signals, .events = POLLIN};
    poll(news, 3, -1);
}

static int await_command(struct supervisor *supervisor, int signals, struct sheaf_error *error)
{
    for (struct pollfd news[3];;) {
        await_news(supervisor, signals, news);
        if (news[GATEWAY].revents)
            lose_gateway(supervisor, error);
        if (news[SIGNALS].revents) {
            const struct note note = take_signal(supervisor, signals);
            if (note.number)
                control_send(supervisor->keeper.channel, &note);
            continue;
        }
        if (!news[KEEPER].revents)
            continue;
        const struct note note = control_receive(supervisor->keeper.channel);
        if (note.kind == CONTROL_ERROR)
            return error_set(error, -EIO, "%s", note.failure.text);
        if (note.kind != CONTROL_WAIT_STATUS)
            return error_set(error, -EPIPE,
                             "the command's parent, run-keeper, was killed, so the command was "
                             "ended; send signals to sheaf itself");
        if (WIFSTOPPED(note.number))
            stop_too(supervisor, WSTOPSIG(note.number));
        else if (!WIFCONTINUED(note.number))
            return supervisor->gateway.channel < 0 ? -EPIPE : note.number;
    }
}

/* Until the gateway has taken what the command wrote, or the user loses patience. */
static void await_delivery(struct supervisor *supervisor, int signals)
{
    hang_up(&supervisor->keeper);
    kill(-supervisor->gateway.pid, SIGCONT); /* the command may have stopped it */
    control_send(supervisor->gateway.channel, &(struct note){.kind = CONTROL_FINISH});
    for (struct pollfd news[3];;) {
        await_news(supervisor, signals, news);
        if (news[GATEWAY].revents)
            return;
        const int number = news[SIGNALS].revents ? take_signal(supervisor, signals).number : 0;
        if (number == SIGINT || number == SIGTERM || number == SIGHUP || number == SIGQUIT)
            return;
    }
}

int supervisor_follow(struct supervisor *supervisor, struct sheaf_error *error)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    const int signals = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK);
    if (signals < 0)
        return error_set(error, -errno, "cannot start: %s; check the limits in 'ulimit -a'",
                         strerror(errno));
    control_send_ready(supervisor->keeper.channel, NULL);
    descriptors_drop_inherited();
    const int status = await_command(supervisor, signals, error);
    if (status >= 0)
        await_delivery(supervisor, signals);
    close(signals);
    return status;
}

bool supervisor_dismiss(struct supervisor *supervisor)
{
    int status = 0;
    hang_up(&supervisor->keeper);
    hang_up(&supervisor->gateway);
    if (supervisor->keeper.pid && waitpid(supervisor->keeper.pid, &status, 0) > 0 && status != 0)
        process_kill_other_userns();
    if (!supervisor->gateway.pid)
        return true;
    waitpid(supervisor->gateway.pid, &status, 0);
    /* A gateway that was killed leaves its valet to us, which ends or else leaves the group. */
    while (waitpid(-supervisor->gateway.pid, NULL, WNOHANG) >= 0)
        poll(NULL, 0, 1);
    return status == 0;
}

int supervisor_imitate(int status)
{
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    const int number = WTERMSIG(status);
    const sigset_t set = set_of(number);
    prctl(PR_SET_DUMPABLE, 0UL); /* the command's core is the one to keep */
    signal(number, SIG_DFL);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &set, NULL);
    return STATUS_SIGNALLED + number; /* the first process of a pid namespace gets here */
}
