/* Meets a virtual machine, and names what keeps a link from doing so. */
#include "drivers/vm_socket.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define UNREACHED "cannot reach the virtual machine: "

static const char *cure_for(int error)
{
    if (error == -EPROTOTYPE)
        return "give the path of a stream socket";
    if (error == -EACCES)
        return "let this user write to its socket";
    return "check its socket, and 'ulimit -n'";
}

int machine_meet(struct link_queue *link, struct unix_connector *unix_connector, bool busy)
{
    const int result = unix_connector_next(unix_connector, busy);
    if (busy)
        return result;
    if (result < 0 && result != -EAGAIN) {
        char reason[LINK_REASON_SIZE];
        (void)snprintf(reason, sizeof reason, UNREACHED "%s; %s", strerror(-result),
                       cure_for(result));
        if (strcmp(reason, link->device->down_reason) != 0)
            link_set_down(link->device, reason);
    } else if (strncmp(link->device->down_reason, UNREACHED, strlen(UNREACHED)) == 0) {
        link_set_down(link->device, MACHINE_AWAITED);
    }
    return result;
}
