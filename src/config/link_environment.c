#include "config/link_environment.h"

#include <errno.h>
#include <stdlib.h>

static void free_environment(struct loop_handle *handle)
{
    list_remove(&handle->node);
    free(CONTAINER_OF(handle, struct link_environment, handle));
}

struct link_environment *link_environment_of(struct sheaf_loop *loop)
{
    if (loop->link_state)
        return CONTAINER_OF(loop->link_state, struct link_environment, handle);
    struct link_environment *made = calloc(1, sizeof *made);
    if (!made)
        return NULL;
    grant_table_init(&made->grants, GRANT_PAGES_MAX);
    made->handle.free = free_environment;
    list_append(&loop->handles, &made->handle.node);
    loop->link_state = &made->handle;
    return made;
}

bool link_register_xen(struct sheaf_loop *loop, xen_link_opener *open_xen)
{
    struct link_environment *environment = link_environment_of(loop);
    if (environment)
        environment->open_xen = open_xen;
    return environment != NULL;
}

int link_find_capture(struct sheaf_loop *loop, const struct spec *spec, bool bare_ip,
                      struct link_capture **capture, struct sheaf_error *error)
{
    const struct link_environment *environment = link_environment_of(loop);
    *capture = NULL;
    if (environment && environment->captures)
        return environment->captures->find(environment->captures, spec->capture, bare_ip, capture,
                                           error);
    if (!spec->capture[0])
        return 0;
    return error_set(error, -EINVAL,
                     "link option pcap works only in the sheaf command, since the library "
                     "writes no capture files; drop it");
}
