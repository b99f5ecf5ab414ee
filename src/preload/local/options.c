#include "preload/local/options.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>

#include "preload/local/handover.h"
#include "preload/local/holders.h"

/* These act on the bytes as the kernel moves them. All others concern the connection, or packets.
 */
static const struct kernel_option {
    int level;
    int name;
    int unset;
} kernel_options[] = {
    {SOL_SOCKET, SO_RCVLOWAT, 1},
    {SOL_SOCKET, SO_PEEK_OFF, -1},
    {SOL_SOCKET, SO_MAX_PACING_RATE, -1},
    {SOL_SOCKET, SO_ZEROCOPY, 0},
    {SOL_SOCKET, SO_TIMESTAMP, 0},
    {SOL_SOCKET, SO_TIMESTAMPNS, 0},
    {SOL_SOCKET, SO_TIMESTAMPING, 0},
    {IPPROTO_TCP, TCP_ULP, 0},
    {IPPROTO_TCP, TCP_INQ, 0},
    {IPPROTO_TCP, TCP_REPAIR, 0},
};

static bool has_filter(int fd)
{
    socklen_t count = 0;
    return REAL(getsockopt)(fd, SOL_SOCKET, SO_GET_FILTER, NULL, &count) < 0 || count;
}

bool options_need_kernel(int fd)
{
    for (size_t i = 0; i < ARRAY_LENGTH(kernel_options); i++) {
        const struct kernel_option *option = &kernel_options[i];
        if (socket_option(fd, option->level, option->name, option->unset) != option->unset)
            return true;
    }
    return has_filter(fd) || (REAL(fcntl)(fd, F_GETFL) & O_ASYNC);
}

static bool is_kernel_option(int level, int name, int value)
{
    for (size_t i = 0; i < ARRAY_LENGTH(kernel_options); i++) {
        if (kernel_options[i].level == level && kernel_options[i].name == name)
            return value != kernel_options[i].unset || name == SO_MAX_PACING_RATE;
    }
    return level == SOL_SOCKET && (name == SO_ATTACH_FILTER || name == SO_ATTACH_BPF);
}

/* Returns where the program's value is kept while the kernel has another, or NULL. */
static int *kept_option(struct connection *connection, int level, int name)
{
    if (!connection || level != IPPROTO_TCP)
        return NULL;
    return name == TCP_NODELAY ? &connection->no_delay
           : name == TCP_CORK  ? &connection->cork
                               : NULL;
}

static bool keep_option(struct connection *connection, int fd, int *kept, int value)
{
    const bool was_inside = local_lock(&connection->locks[WRITING]);
    const bool is_attached = connection->fd == fd;
    if (is_attached)
        *kept = value != 0;
    local_unlock(&connection->locks[WRITING], was_inside);
    return is_attached;
}

static void update_timeouts(int fd)
{
    struct connection *connection = connection_of(fd);
    if (connection)
        connection_read_timeouts(connection);
}

EXPORT int setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
    if (!descriptor_is_tcp(fd))
        return REAL(setsockopt)(fd, level, name, value, length);
    int number = 1;
    if (value && length >= sizeof number)
        memcpy(&number, value, sizeof number);
    struct connection *connection = connection_of(fd);
    int *kept = value && length >= sizeof number ? kept_option(connection, level, name) : NULL;
    if (kept && keep_option(connection, fd, kept, number))
        return 0;
    if (is_kernel_option(level, name, number))
        WITH_TABLE(socket_abandon(fd, CONNECTION_OPTION));
    const int result = REAL(setsockopt)(fd, level, name, value, length);
    if (level == SOL_SOCKET && (name == SO_RCVTIMEO || name == SO_SNDTIMEO) && connection_of(fd))
        WITH_TABLE(update_timeouts(fd));
    return result;
}

EXPORT int getsockopt(int fd, int level, int name, void *value, socklen_t *length)
{
    const int result = REAL(getsockopt)(fd, level, name, value, length);
    struct connection *connection = result == 0 ? connection_of(fd) : NULL;
    if (!connection || *length != sizeof(int))
        return result;
    const int *kept = kept_option(connection, level, name);
    if (kept)
        memcpy(value, kept, sizeof *kept);
    if (level == SOL_SOCKET && name == SO_ERROR && connection->error)
        memcpy(value, &(int){-atomic_exchange(&connection->error, 0)}, sizeof(int));
    return result;
}

/* Whatever its type, the argument travels as a pointer would, and libc passes it on so too. */
EXPORT int fcntl(int fd, int command, ...)
{
    va_list arguments;
    va_start(arguments, command);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    const int number = (int)(intptr_t)argument;
    if (command == F_DUPFD || command == F_DUPFD_CLOEXEC)
        return descriptor_duplicate(fd, command, number);
    if (command == F_SETFL && (number & O_ASYNC) && descriptor_is_tcp(fd))
        WITH_TABLE(socket_abandon(fd, CONNECTION_OPTION));
    const int result = REAL(fcntl)(fd, command, argument);
    struct connection *connection = command == F_SETFL && result == 0 ? connection_of(fd) : NULL;
    if (connection)
        connection->nonblocking = (number & O_NONBLOCK) != 0;
    return result;
}

EXPORT_ALIAS(fcntl64, fcntl);

/* Python passes an argument that is not aligned. */
static int int_at(const void *place)
{
    int value = 0;
    memcpy(&value, place, sizeof value);
    return value;
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if (request == FIOASYNC && descriptor_is_tcp(fd) && argument && int_at(argument))
        WITH_TABLE(socket_abandon(fd, CONNECTION_OPTION));
    const int result = REAL(ioctl)(fd, request, argument);
    struct connection *connection = result == 0 && argument ? connection_of(fd) : NULL;
    if (connection && request == FIONBIO)
        connection->nonblocking = int_at(argument) != 0;
    if (connection && request == FIONREAD) {
        int queued = int_at(argument);
        connection->kernel_news += queued > 0;
        const struct unread unread = reader_unread(&connection->reader, connection->reader.head);
        queued += unread.in_kernel <= (unsigned)queued ? (int)unread.in_ring : 0;
        memcpy(argument, &queued, sizeof queued);
    }
    return result;
}
