/* The gateway of a run. No signal but SIGKILL ends it: it must outlast the command. */
#include "cli/run/gateway_process.h"

#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "cli/gateway/drain.h"
#include "netns/interface.h"
#include "process/control_channel.h"

/* Longer than Linux ever waits before it sends a segment again. */
#define KERNEL_PATIENCE (130 * SECOND)

struct run_gateway {
    struct service service;
    struct guest_namespace guest;
};

/* The channel's end follows CONTROL_FINISH if the user loses patience. */
static void order_arrived(int channel, unsigned events, void *context)
{
    (void)events;
    struct run_gateway *run = context;
    run->service.is_over = true;
    if (control_receive(channel).kind == CONTROL_FINISH)
        run->guest.is_deserted = true;
    else
        run->guest.patience = DRAIN_PATIENCE;
}

static int add_tap(struct run_gateway *run, int channel, struct sheaf_error *error)
{
    const int result = control_await_ready(channel, "sheaf", &run->guest.descriptors, error);
    const struct tap_handover tap = {.fd = run->guest.descriptors.fds[0],
                                     .queue_length = INTERFACE_QUEUE_LENGTH};
    return result < 0 ? result
                      : service_add_tap(&run->service, INTERFACE_NAME, &tap,
                                        &(struct mac_address){0}, error);
}

static int serve(struct run_gateway *run, int channel, struct sheaf_error *error)
{
    struct service *service = &run->service;
    int result = add_tap(run, channel, error);
    if (!result)
        result = service_watch(service, channel, order_arrived, run, error);
    /* From here on it hears of the supervisor's end, and can finish its log. */
    prctl(PR_SET_PDEATHSIG, 0UL);
    if (!result)
        result = service_confine(service, error);
    if (result < 0)
        return result;
    control_send_ready(channel, NULL);
    result = service_run_until_over(service, error);
    /* A command that is killed along with sheaf has not ended its streams. */
    if (result < 0 || !run->guest.is_deserted)
        return result;
    return drain_from_namespace(service, &run->guest, error);
}

enum status gateway_process_main(int channel, const struct gateway_options *options)
{
    struct run_gateway run = {.guest.patience = KERNEL_PATIENCE};
    struct sheaf_error error;
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    prctl(PR_SET_NAME, "sheaf-gateway");
    prctl(PR_SET_PDEATHSIG, (unsigned long)SIGKILL);
    int result = service_open(&run.service, options, &error);
    run.service.ends_pid_namespace = getppid() == 1;
    if (!result)
        result = serve(&run, channel, &error);
    if (result < 0)
        control_send_error(channel, &error);
    descriptors_close(&run.guest.descriptors);
    return service_close(&run.service) && result == 0 ? STATUS_DONE : STATUS_FAILED;
}
