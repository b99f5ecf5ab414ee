/*
 * Carries over the options that were set while a socket was still the kernel's.
 *
 * Reading them all would double the cost of a connect(), and some cannot be read. So setsockopt()
 * leaves notes on the kernel's socket, in options that change nothing there. Unlike a table of
 * ours, these follow the socket through dup(), exec() and SCM_RIGHTS.
 */
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "preload/fd/log.h"
#include "preload/sockets/socket.h"

#define NOTE_UNCOMMON IP_RECVERR_RFC4884 /* an option without COMMON was set */
#define NOTE_LACKING IP_PASSSEC          /* one was set that Sheaf lacks */

/* IPV6_MTU is noted in SO_RCVLOWAT, which UDP ignores, with this added. */
#define MTU_NOTE_BASE 0x53480000

/* Until the program does, a socket's algorithm is the kernel's default, which is not Sheaf's. */
static atomic_bool program_chooses_congestion;

/* The latest option that got NOTE_LACKING, for the message: its level and name. */
static _Atomic uint64_t latest_lacking;

static int get_number(int fd, int level, int name, int otherwise)
{
    int number = 0;
    return REAL(getsockopt)(fd, level, name, &number, &(socklen_t){sizeof number}) < 0 ? otherwise
                                                                                       : number;
}

static bool set_number(int fd, int level, int name, int number)
{
    return REAL(setsockopt)(fd, level, name, &number, sizeof number) == 0;
}

void options_note(int fd, int level, int name, const void *value, socklen_t length)
{
    const enum option option = option_find(level, name);
    const int saved_errno = errno;
    if (option == OPTION_CONGESTION)
        program_chooses_congestion = true;
    if (option == OPTION_IPV6_MTU && get_number(fd, SOL_SOCKET, SO_TYPE, 0) == SOCK_DGRAM) {
        int mtu = 0;
        memcpy(&mtu, value, sizeof mtu);
        set_number(fd, SOL_SOCKET, SO_RCVLOWAT, MTU_NOTE_BASE + MIN(mtu, UINT16_MAX));
    }
    if (option < OPTION_COUNT) {
        if (!(option_rows[option].flags & COMMON))
            set_number(fd, IPPROTO_IP, NOTE_UNCOMMON, 1);
    } else if (!option_is_harmless(level, name, value, length) &&
               /* A socket that is bound to a device stays the kernel's for as long as it is. */
               !(level == SOL_SOCKET && (name == SO_BINDTODEVICE || name == SO_BINDTOIFINDEX))) {
        if (set_number(fd, IPPROTO_IP, NOTE_UNCOMMON, 1) &&
            set_number(fd, IPPROTO_IP, NOTE_LACKING, 1))
            latest_lacking = (uint64_t)(unsigned)level << 32 | (unsigned)name;
    }
    errno = saved_errno;
}

static void read_early(int fd, enum option option, struct options *options)
{
    if (option != OPTION_IPV6_MTU) {
        option_read(fd, option, options);
        return;
    }
    const int note = get_number(fd, SOL_SOCKET, SO_RCVLOWAT, 0);
    options->numbers[option] = (note & ~UINT16_MAX) == MTU_NOTE_BASE ? note - MTU_NOTE_BASE : 0;
}

/* Returns those of a new socket of the same kind, or NULL if there is no descriptor for one. */
static const struct options *default_options(const struct socket *own)
{
    static struct options defaults[2][2];
    struct options *options = &defaults[own->family == AF_INET6][own->is_stream];
    if (options->numbers[OPTION_RECEIVE_BUFFER])
        return options;
    const int fresh =
        REAL(socket)(own->family, (own->is_stream ? SOCK_STREAM : SOCK_DGRAM) | SOCK_CLOEXEC, 0);
    if (fresh < 0)
        return NULL;
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        if (option_is_for(own, option))
            read_early(fresh, option, options);
    }
    REAL(close)(fresh);
    return options;
}

static union option_value value_of(const struct options *options, enum option option)
{
    union option_value value = {{0}};
    value.number = options->numbers[option];
    return option < WIDE_OPTION_COUNT ? options->values[option] : value;
}

static bool is_chosen(const struct options *options, const struct options *defaults,
                      enum option option)
{
    return (option == OPTION_CONGESTION && program_chooses_congestion) ||
           memcmp(value_of(options, option).name, value_of(defaults, option).name,
                  sizeof(union option_value)) != 0;
}

static int refuse(void)
{
    char text[32];
    const uint64_t latest = latest_lacking;
    return log_error(
        -ENOPROTOOPT,
        "a socket cannot use Sheaf's links, because it has the option %s; do without it",
        latest ? option_name((int)(latest >> 32), (int)(uint32_t)latest, text)
               : "that an earlier program set");
}

/* A value that equals a new socket's is left to the stack, which tunes buffers, for example. */
int options_adopt(struct socket *socket, int fd)
{
    const struct options *defaults = default_options(socket);
    if (!defaults)
        return -errno;
    const bool has_uncommon = get_number(fd, IPPROTO_IP, NOTE_UNCOMMON, true);
    if (has_uncommon && get_number(fd, IPPROTO_IP, NOTE_LACKING, false))
        return refuse();
    socket->options = *defaults;
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        if (!option_is_for(socket, option) || !(has_uncommon || option_rows[option].flags & COMMON))
            continue;
        read_early(fd, option, &socket->options);
        if (!is_chosen(&socket->options, defaults, option))
            continue;
        if (option_check(socket, option, value_of(&socket->options, option)) < 0)
            return -ENOPROTOOPT;
        options_choose(&socket->options, option);
        if (option == OPTION_QUICK_ACK)
            option_apply(socket, option);
    }
    options_apply(socket);
    return 0;
}
