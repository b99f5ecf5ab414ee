#include "os/peer_user.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "os/small_file.h"

#define OVERFLOW_USER 65534 /* unless the kernel says otherwise */

/* The number at `position` in a file's first line, or `otherwise`. */
static unsigned long number_in(const char *path, unsigned position, unsigned long otherwise)
{
    char line[64];
    char *rest = small_file_read(path, line, sizeof line) == 0 && line[0] ? line : NULL;
    unsigned long number = otherwise;
    for (unsigned i = 0; rest && i <= position; i++)
        number = strtoul(rest, &rest, 10);
    return number;
}

bool user_is_ambiguous(uid_t user)
{
    return user == number_in("/proc/sys/kernel/overflowuid", 0, OVERFLOW_USER) &&
           number_in("/proc/self/uid_map", 2, 0) != UINT32_MAX;
}

bool user_is_peer(uid_t user, int socket)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == user;
}
