/* Passes the gateway's messages for the user to its caller. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "gateway/state.h"
#include "os/printable.h"

__attribute__((format(printf, 2, 0))) static void report(const struct gateway *gateway,
                                                         const char *format, va_list arguments)
{
    struct sheaf_error line;
    (void)vsnprintf(line.text, sizeof line.text, format, arguments);
    make_printable(line.text);
    if (gateway->settings.callbacks.report)
        gateway->settings.callbacks.report(gateway->settings.context, line.text);
}

void gateway_report(const struct gateway *gateway, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    report(gateway, format, arguments);
    va_end(arguments);
}

void gateway_report_once(struct gateway *gateway, const char *format, ...)
{
    size_t i = 0;
    while (i < REPORTED_FORMATS_MAX && gateway->reported[i] && gateway->reported[i] != format)
        i++;
    if (i == REPORTED_FORMATS_MAX || gateway->reported[i])
        return;
    gateway->reported[i] = format;
    va_list arguments;
    va_start(arguments, format);
    report(gateway, format, arguments);
    va_end(arguments);
}

void gateway_report_exhaustion(struct gateway *gateway, const char *refused, int error)
{
    if (error == -EMFILE || error == -ENFILE)
        gateway_report_once(gateway,
                            "refused %s: out of descriptors; raise the limit on open files "
                            "('ulimit -Hn'), or use fewer sockets at once",
                            refused);
    else if (error == -ENOMEM)
        gateway_report_once(gateway,
                            "refused %s: out of memory; check the limits in 'ulimit -a' and the "
                            "cgroup's memory limit",
                            refused);
    else if (error == -ENOSPC)
        gateway_report_once(
            gateway, "refused %s: out of epoll watches; raise the sysctl fs.epoll.max_user_watches",
            refused);
    else if (error == -EADDRINUSE)
        gateway_report_once(gateway,
                            "refused %s: the host has no port left for it; widen the sysctl "
                            "net.ipv4.ip_local_port_range, or publish fewer ports of that range",
                            refused);
}
