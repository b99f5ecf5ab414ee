#include "process/sigbus.h"

#include <errno.h>

#include "config/link_open.h"

static struct guard guard;
static struct sigaction before;

/* Any other fault recurs on return, and then meets what handled it before. */
static void on_bus_error(int number, siginfo_t *info, void *context)
{
    (void)context;
    const int saved = errno;
    const bool is_fault = info->si_code > 0;
    if (!is_fault || !guard_handle_fault(&guard, info->si_addr))
        sigaction(number, &before, NULL);
    if (!is_fault)
        (void)raise(number);
    errno = saved;
}

void sigbus_protect_links(struct sheaf_loop *loop)
{
    const struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
    list_init(&guard.mappings);
    struct link_environment *environment = link_environment_of(loop);
    if (environment && sigaction(SIGBUS, &action, &before) == 0)
        environment->guard = &guard;
}
