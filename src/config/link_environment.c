/* Asks the program where a link is to be recorded. */
#include "config/link_environment.h"

#include <errno.h>

#include "event/loop.h"

void capture_set_supplier(struct sheaf_loop *loop, struct capture_supplier *supplier)
{
    loop->captures = supplier;
}

int capture_find(const struct sheaf_loop *loop, const struct spec *spec, bool bare_ip,
                 struct link_capture **capture, struct sheaf_error *error)
{
    *capture = NULL;
    if (loop->captures)
        return loop->captures->find(loop->captures, spec->capture, bare_ip, capture, error);
    if (!spec->capture[0])
        return 0;
    return error_set(error, -EINVAL,
                     "link option pcap works only in the sheaf command, since the library "
                     "writes no capture files; drop it");
}
