/* A build without Xen's headers has this file in place of all the others in the folder. */
#include <errno.h>

#include "drivers/xen/xen.h"

int xen_link_open(struct pool *pool, struct poller *poller, const struct xen_settings *settings,
                  struct link_queue **link, struct sheaf_error *error)
{
    (void)pool;
    (void)poller;
    (void)settings;
    (void)link;
    return error_set(error, -ENOTSUP,
                     "this sheaf was built without Xen; install libxen-dev (xen-devel on "
                     "Fedora), and build it again with SHEAF_XEN on, as it is by default");
}
