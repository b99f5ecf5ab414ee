/* All that remains of this folder in a build without Xen. */
#include <errno.h>

#include "drivers/xen/xen.h"

int xen_link_open(struct pool *pool, struct poller *poller, const struct spec *spec,
                  struct link_queue **link, struct failure *failure)
{
    (void)pool;
    (void)poller;
    (void)spec;
    (void)link;
    return error_set(failure, -ENOTSUP,
                     "this sheaf was built without Xen; install libxen-dev (xen-devel on "
                     "Fedora), and build it again with SHEAF_XEN on, as it is by default");
}
