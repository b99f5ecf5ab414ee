#include "preload/sockets/options.h"

#include <linux/net_tstamp.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "preload/fd/log.h"
#include "preload/shared/shared.h"
#include "preload/sockets/socket.h"

#define SENDING_STAMPS \
    (SOF_TIMESTAMPING_TX_SOFTWARE | SOF_TIMESTAMPING_TX_SCHED | SOF_TIMESTAMPING_TX_ACK)

/* A listener's former options, for the next `count` connections in its queue. */
struct earlier_options {
    struct earlier_options *next;
    size_t count;
    struct options options;
};

bool option_is_for(const struct socket *socket, enum option option)
{
    const struct option_row *row = &option_rows[option];
    return row->flags & (socket->is_stream ? FOR_TCP : FOR_UDP) &&
           (row->level != IPPROTO_IPV6 || socket->family == AF_INET6);
}

void option_read(int fd, enum option option, struct options *options)
{
    const struct option_row *row = &option_rows[option];
    union option_value value = {{0}};
    if (REAL(getsockopt)(fd, row->level, row->name, &value, &(socklen_t){row->size}) == 0)
        options_store(options, option, value);
}

void options_store(struct options *options, enum option option, union option_value value)
{
    options->numbers[option] = value.number;
    if (option < WIDE_OPTION_COUNT)
        options->values[option] = value;
}

/* TCP_QUICKACK acts once, and is neither inherited nor applied again. */
void options_choose(struct options *options, enum option option)
{
    options->chosen[option / 64] |= (uint64_t)(option != OPTION_QUICK_ACK) << option % 64;
    options->changes_receiving = options->changes_receiving || option_rows[option].flags & RECEIVES;
}

static bool has_algorithm(const char *name)
{
    return !strcmp(name, "cubic") || !strcmp(name, "bbr") || !strcmp(name, "reno");
}

/* A Unix socket cannot raise POLLERR, has no control messages for a stream, and frames datagrams.
 */
static const char *lacking_if_relayed(const struct socket *socket, enum option option, int number)
{
    if (option == OPTION_PEEK_OFFSET)
        return !socket->is_stream && number >= 0 ? "SO_PEEK_OFF" : NULL;
    if (number && option == OPTION_ZERO_COPY)
        return "SO_ZEROCOPY";
    if (number && option == OPTION_QUEUE_LENGTH)
        return "TCP_INQ";
    if (option >= OPTION_STAMP_NS_NEW && option <= OPTION_STAMPING &&
        (socket->is_stream ? number : option >= OPTION_STAMPING_NEW && number & SENDING_STAMPS))
        return "this kind of timestamp";
    return NULL;
}

/* A send with MSG_ZEROCOPY reports its own failure. */
void options_report_ending(const struct socket *socket)
{
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        if (option == OPTION_ZERO_COPY || !options_include(&socket->options, option))
            continue;
        const char *lacking = lacking_if_relayed(socket, option, socket_option(socket, option));
        if (lacking)
            log_error(0, "%s has no more effect, now that processes share the links; do without it",
                      lacking);
    }
}

int option_check(const struct socket *socket, enum option option, union option_value value)
{
    const char *lacking =
        socket->is_relayed ? lacking_if_relayed(socket, option, value.number) : NULL;
    if (lacking)
        return log_error(-ENOPROTOOPT,
                         "%s is not supported on a socket that processes share; do without it",
                         lacking);
    if (option == OPTION_SENT_HOP_LIMIT && !value.number)
        return log_error(-EINVAL, "an IPV6_UNICAST_HOPS of 0 is not supported; use 1 to 255");
    if (option == OPTION_CONGESTION && !has_algorithm(value.name))
        return log_error(-ENOENT,
                         "the congestion control '%s' is not supported; use cubic, bbr or reno",
                         value.name);
    if ((option == OPTION_STAMPING || option == OPTION_STAMPING_NEW) && socket->is_stream &&
        value.number & SENDING_STAMPS)
        return log_error(-EOPNOTSUPP, "SO_TIMESTAMPING cannot time what a TCP socket sends; ask "
                                      "for receive timestamps alone");
    return 0;
}

/* ---- Inheriting ---- */

/* Returns false without memory. */
static bool keep_for_arrivals(struct socket *listener)
{
    const struct socket_status status = stack_status(listener->handle);
    size_t count = status.stage == STAGE_LISTENING ? status.readable : 0;
    struct earlier_options **last = &listener->earlier_options;
    for (; *last; last = &(*last)->next)
        count -= MIN((*last)->count, count);
    if (count && (*last = malloc(sizeof **last)))
        **last = (struct earlier_options){.count = count, .options = listener->options};
    return !count || *last;
}

static void drop_earliest(struct socket *listener)
{
    struct earlier_options *earliest = listener->earlier_options;
    listener->earlier_options = earliest->next;
    free(earliest);
}

void options_inherit(struct socket *accepted, struct socket *listener)
{
    struct earlier_options *earlier = listener->earlier_options;
    accepted->options = earlier ? earlier->options : listener->options;
    accepted->options.numbers[OPTION_DEFER_ACCEPT] = 0;
    accepted->options.numbers[OPTION_PRIORITY] = 0;
    if (earlier && --earlier->count == 0)
        drop_earliest(listener);
    options_apply(accepted);
}

void options_forget_arrivals(struct socket *listener)
{
    while (listener->earlier_options)
        drop_earliest(listener);
}

/* ---- Setting ---- */

/* Another socket tries it first, so that an invalid call gets Linux's error and no message. */
static int refuse(const struct socket *own, int level, int name, const void *value,
                  socklen_t length)
{
    char text[32];
    const int other =
        REAL(socket)(own->family, (own->is_stream ? SOCK_STREAM : SOCK_DGRAM) | SOCK_CLOEXEC, 0);
    const int error = other < 0 ? 0 : or_errno(REAL(setsockopt)(other, level, name, value, length));
    if (other >= 0)
        REAL(close)(other);
    return error && error != -ENOTCONN
               ? error
               : log_error(-ENOPROTOOPT, "the socket option %s is not supported; do without it",
                           option_name(level, name, text));
}

/* Sheaf has its own algorithms, whatever the kernel has. */
static int choose_congestion(struct socket *socket, const char *name, socklen_t length)
{
    union option_value value = {{0}};
    if (!length || !name)
        return length ? -EFAULT : -EINVAL;
    strncpy(value.name, name, MIN(length, sizeof value.name - 1));
    if (!has_algorithm(value.name))
        return -ENOENT;
    options_store(&socket->options, OPTION_CONGESTION, value);
    return 0;
}

/* Some options change others. */
static void read_related(struct socket *socket, int fd, enum option option)
{
    enum option first = OPTION_STAMP_NS_NEW;
    enum option last = OPTION_STAMP;
    if (option == OPTION_SENT_TOS) {
        first = last = OPTION_PRIORITY;
    } else if (option == OPTION_STAMPING_NEW || option == OPTION_STAMPING) {
        first = OPTION_STAMPING_NEW;
        last = OPTION_STAMPING;
    } else if (option < first || option > last) {
        return;
    }
    for (enum option other = first; other <= last; other++) {
        option_read(fd, other, &socket->options);
        options_choose(&socket->options, other);
        option_apply(socket, other);
    }
}

static int set_listed(struct socket *socket, int fd, enum option option, int name,
                      const void *value, socklen_t length)
{
    union option_value given = {{0}};
    struct sheaf_endpoint local;
    if (option == OPTION_CONGESTION)
        return choose_congestion(socket, value, length);
    sheaf_socket_endpoints(socket->handle, &local, NULL);
    if (option == OPTION_IPV6_ONLY && local.port)
        return -EINVAL;
    const bool has_number = value && length >= sizeof given.number;
    if (has_number)
        memcpy(&given.number, value, sizeof given.number);
    const int error = has_number ? option_check(socket, option, given) : 0;
    if (error || REAL(setsockopt)(fd, option_rows[option].level, name, value, length) < 0)
        return error ? error : -errno;
    if (option == OPTION_IPV6_MTU)
        options_store(&socket->options, option, given);
    else
        option_read(fd, option, &socket->options);
    read_related(socket, fd, option);
    return 0;
}

static int options_set(struct socket *socket, int fd, int level, int name, const void *value,
                       socklen_t length)
{
    const enum option option = option_find(level, name);
    if (option == OPTION_COUNT && length <= INT32_MAX &&
        !option_is_harmless(level, name, value, length))
        return refuse(socket, level, name, value, length);
    /* A listed option of the other protocol does nothing on Linux either. */
    if (option == OPTION_COUNT || !option_is_for(socket, option))
        return or_errno(REAL(setsockopt)(fd, level, name, value, length));
    const int error =
        keep_for_arrivals(socket) ? set_listed(socket, fd, option, name, value, length) : -ENOMEM;
    if (error)
        return error;
    options_choose(&socket->options, option);
    const int result = option_apply(socket, option);
    if (option == OPTION_LOW_WATER && socket_status(socket).readable)
        file_wake(&socket->file, POLLIN);
    return result;
}

/* ---- Getting ---- */

static int options_get(struct socket *socket, int fd, int level, int name, void *value,
                       socklen_t *length)
{
    union answer answer;
    if (!length || (*length && !value))
        return -EFAULT;
    if (*length > INT32_MAX)
        return -EINVAL;
    const void *source = &answer;
    socklen_t size = info_get_option(socket, level, name, &answer);
    const enum option option = option_find(level, name);
    if (!size &&
        (option == OPTION_COUNT || option == OPTION_IPV6_MTU || option_rows[option].name != name ||
         !(options_include(&socket->options, option) || option == OPTION_IPV6_ONLY) ||
         !option_is_for(socket, option)))
        return or_errno(REAL(getsockopt)(fd, level, name, value, length));
    if (!size) {
        source = option < WIDE_OPTION_COUNT ? (const void *)&socket->options.values[option]
                                            : &socket->options.numbers[option];
        size = option_rows[option].size;
    }
    /* Linux gives IPv4's options as a byte to those who have no room for an int. */
    *length = MIN(*length, level == IPPROTO_IP && *length < sizeof(int) ? 1 : size);
    if (*length)
        memcpy(value, source, *length);
    return 0;
}

EXPORT int setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
    RETURN_IF_SOCKET(int, fd, CALL_PLAIN,
                     options_set(socket, PLACEHOLDER, level, name, value, length));
    const int result = SHARED_OR_REAL(setsockopt, fd)(fd, level, name, value, length);
    if (result == 0 && !preload_is_inside() && !descriptor_is_shared(fd))
        options_note(fd, level, name, value, length);
    return result;
}

EXPORT int getsockopt(int fd, int level, int name, void *value, socklen_t *length)
{
    RETURN_IF_SOCKET(int, fd, CALL_PLAIN,
                     options_get(socket, PLACEHOLDER, level, name, value, length));
    return SHARED_OR_REAL(getsockopt, fd)(fd, level, name, value, length);
}
