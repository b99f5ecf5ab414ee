#include "preload/local/holders.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <unistd.h>

#include "os/clock.h"

#define VALID_OFFSET 1

/* Plus twice the pid of a process that has sent the socket. */
#define SENT_OFFSET (INT64_C(1) << 20)
#define SENT_LENGTH (INT64_C(1) << 24)

/* A holder's lock is at the time when it was added. Even offsets keep locks from merging. */
#define HOLDERS_OFFSET (INT64_C(1) << 32)

static bool set_lock(int fd, short type, off_t start, off_t length)
{
    struct flock lock = {.l_type = type, .l_start = start, .l_len = length};
    return REAL(fcntl)(fd, F_OFD_SETLK, &lock) == 0;
}

/* Returns where some lock in the range starts, or -1. F_OFD_GETLK would overlook our own. */
static off_t find_lock(int fd, off_t start, off_t length)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = start, .l_len = length};
    return REAL(fcntl)(fd, F_GETLK, &lock) < 0 || lock.l_type == F_UNLCK ? -1 : lock.l_start;
}

int socket_option(int fd, int level, int name, int otherwise)
{
    int value = 0;
    socklen_t length = sizeof value;
    return REAL(getsockopt)(fd, level, name, &value, &length) < 0 ? otherwise : value;
}

bool socket_is_tcp(int fd)
{
    return socket_option(fd, SOL_SOCKET, SO_PROTOCOL, 0) == IPPROTO_TCP &&
           socket_option(fd, SOL_SOCKET, SO_TYPE, 0) == SOCK_STREAM;
}

void socket_set_state(int fd, enum connection_state state)
{
    struct tcp_socket *tcp = &descriptors[fd].tcp;
    if (tcp->state == state)
        return;
    if (tcp->state != CONNECTION_NEW || tcp->is_counted)
        set_lock(fd, F_UNLCK, CONNECTION_STATE_OFFSET, (off_t)2 * CONNECTION_STATE_COUNT);
    set_lock(fd, F_RDLCK, CONNECTION_STATE_OFFSET + (off_t)2 * state, 1);
    tcp->state = (uint8_t)state;
}

void holders_start(int fd)
{
    if (!descriptors[fd].tcp.is_counted)
        set_lock(fd, F_RDLCK, VALID_OFFSET, 1);
    descriptors[fd].tcp.is_counted = true;
}

/* Two processes may read the same time, and one process may read it twice. */
bool holders_add(int fd)
{
    static uint64_t latest;
    const bool may_collide = descriptors[fd].tcp.is_counted;
    holders_start(fd);
    latest = MAX(latest + 1, sheaf_now());
    const uint64_t process = may_collide ? (uint64_t)getpid() : 0;
    const uint64_t unique = (latest << 16 ^ process) % (UINT64_C(1) << 61);
    return set_lock(fd, F_RDLCK, HOLDERS_OFFSET + 2 * (off_t)unique, 1);
}

void holders_remove(int fd)
{
    const off_t found = descriptors[fd].tcp.is_counted ? find_lock(fd, HOLDERS_OFFSET, 0) : -1;
    if (found >= 0)
        set_lock(fd, F_UNLCK, found, 1);
}

bool holders_are_several(int fd)
{
    return descriptors[fd].tcp.is_counted && find_lock(fd, HOLDERS_OFFSET, 0) >= 0;
}

void holders_set_sent(int fd, bool is_sent)
{
    set_lock(fd, is_sent ? F_RDLCK : F_UNLCK, SENT_OFFSET + (off_t)2 * getpid(), 1);
}

/* A program without the library may have received the socket, and be handing out copies. */
static bool is_counted_copy(int fd, int carrier)
{
    struct ucred sender = {0};
    if (carrier < 0)
        return find_lock(fd, SENT_OFFSET, SENT_LENGTH) < 0;
    REAL(getsockopt)(carrier, SOL_SOCKET, SO_PEERCRED, &sender, &(socklen_t){sizeof sender});
    const off_t found = sender.pid ? find_lock(fd, SENT_OFFSET + (off_t)2 * sender.pid, 1)
                                   : find_lock(fd, SENT_OFFSET, SENT_LENGTH);
    return found >= 0 && sender.pid != getpid() && set_lock(fd, F_UNLCK, found, 1);
}

void holders_adopt(int fd, int carrier)
{
    if (is_confined || !socket_is_tcp(fd) || socket_option(fd, SOL_SOCKET, SO_ACCEPTCONN, 0) ||
        !descriptor_set_kind(fd, KIND_CANDIDATE))
        return;
    descriptors[fd].tcp.is_counted = true;
    if (find_lock(fd, VALID_OFFSET, 1) >= 0 && is_counted_copy(fd, carrier))
        return;
    if (find_lock(fd, CONNECTION_STATE_OFFSET, (off_t)2 * CONNECTION_STATE_COUNT) < 0)
        socket_set_state(fd, CONNECTION_HANDED_OVER);
    descriptor_set_kind(fd, KIND_OTHER);
}

/* This holder is never removed from the count, and no program adopts the socket any more. */
void holders_abandon(int fd, enum connection_state state)
{
    if (descriptors[fd].tcp.is_counted)
        set_lock(fd, F_UNLCK, VALID_OFFSET, 1);
    socket_set_state(fd, state);
    descriptor_set_kind(fd, KIND_OTHER);
}
