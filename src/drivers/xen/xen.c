/* Opens either end. */
#include "drivers/xen/xen.h"

#include "drivers/xen/backend.h"
#include "drivers/xen/frontend.h"
#include "drivers/xen/libraries.h"

int xen_link_open(struct pool *pool, struct poller *poller, const struct spec *spec,
                  struct link_queue **link, struct failure *failure)
{
    const int result = xen_libraries_load(failure);
    if (result < 0)
        return result;
    return spec->kind == SPEC_XEN_BACK ? xen_backend_open(pool, poller, spec, link, failure)
                                       : xen_frontend_open(pool, poller, spec, link, failure);
}
