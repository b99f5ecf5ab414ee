#include "drivers/xen/libraries.h"

#include <errno.h>
#include <unistd.h>

static void discard_message(xentoollog_logger *logger, xentoollog_level level, int error,
                            const char *context, const char *format, va_list arguments)
{
    (void)logger;
    (void)level;
    (void)error;
    (void)context;
    (void)format;
    (void)arguments;
}

struct xen_libraries xen = {.null_logger.vmessage = discard_message};

#define AND_LOAD(name) &&load_function(library, #name, (void *)&xen.name)

int xen_libraries_load(struct sheaf_error *error)
{
    void *library = NULL;
    if (!((library = dlopen(LIBXENSTORE_SONAME, RTLD_NOW)) XEN_STORE_FUNCTIONS(AND_LOAD)) ||
        !((library = dlopen(LIBXENEVTCHN_SONAME, RTLD_NOW)) XEN_EVENT_FUNCTIONS(AND_LOAD)) ||
        !((library = dlopen(LIBXENGNTTAB_SONAME, RTLD_NOW)) XEN_GRANT_FUNCTIONS(AND_LOAD)))
        return error_set(error, -ELIBACC,
                         "a xen- link needs Xen's libraries: %s; install libxenstore4, "
                         "libxenevtchn1 and libxengnttab1 (xen-libs on Fedora)",
                         dlerror());
    if (access("/sys/bus/xen", F_OK) < 0 && access("/dev/xen", F_OK) < 0)
        return error_set(error, -ENODEV,
                         "this machine does not run on Xen; use a xen- link in one of Xen's "
                         "domains, and a ring or vhost link elsewhere");
    return 0;
}

int xen_explain_open_failure(struct sheaf_error *error, const char *device, const char *module)
{
    const int result = errno;
    if (result == ENOENT || result == ENODEV)
        return error_set(error, -ENODEV, "there is no /dev/xen/%s; run 'modprobe %s'", device,
                         module);
    return error_set(error, -EIO, "cannot open /dev/xen/%s: %s; %s", device, strerror(result),
                     result == EACCES || result == EPERM
                         ? "run as root, or get the right to read and write /dev/xen/*"
                         : "check the limits in 'ulimit -a'");
}
