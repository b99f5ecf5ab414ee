/* Telling our own user from others. */
#include "os/peer_user.h"

#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define OVERFLOW_USER 65534 /* unless the kernel says otherwise */

/* The number at `position` in a file's first line, or `otherwise`. */
static unsigned long number_in(const char *path, unsigned position, unsigned long otherwise)
{
    char line[64] = {0};
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return otherwise;
    char *rest = read(fd, line, sizeof line - 1) > 0 ? line : NULL;
    close(fd);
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
