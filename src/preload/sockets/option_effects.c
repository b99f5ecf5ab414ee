/* Passes the options of a socket on to its handle. The others are read where they matter. */
#include <string.h>

#include "preload/sockets/datagram.h"

#define BUFFER_MAX (512 * MIB)

/* Linux's pfifo_fast sends these first. IPTOS_LOWDELAY selects the former. */
#define PRIORITY_INTERACTIVE 6
#define PRIORITY_CONTROL 7

/* Options whose number, times `unit`, is the value of one of the stack's. */
static const struct plain_effect {
    enum stack_option option;
    uint32_t unit;
} plain_effects[OPTION_COUNT] = {
    [OPTION_LOW_WATER] = {STACK_RECEIVE_LOW_WATER, 1},
    [OPTION_NO_CHECKSUM] = {STACK_NO_CHECKSUM_IPV4, 1},
    [OPTION_QUICK_ACK] = {STACK_QUICK_ACK, 1},
    [OPTION_SYN_RETRIES] = {STACK_SYN_RETRIES, 1},
    [OPTION_DEFER_ACCEPT] = {STACK_DEFER_ACCEPT, SECOND},
    [OPTION_WINDOW_CLAMP] = {STACK_WINDOW_CLAMP, 1},
    [OPTION_UNSENT_LOW_WATER] = {STACK_UNSENT_LOW_WATER, 1},
    [OPTION_LINEAR_TIMEOUTS] = {STACK_LINEAR_TIMEOUTS, 1},
    [OPTION_RTO_MAX] = {STACK_RTO_MAX, MILLISECOND},
    [OPTION_RTO_MIN] = {STACK_RTO_MIN, MICROSECOND},
    [OPTION_DELAYED_ACK_MAX] = {STACK_DELAYED_ACK_MAX, MICROSECOND},
    [OPTION_IPV6_NO_CHECKSUM] = {STACK_NO_CHECKSUM_IPV6, 1},
    [OPTION_IPV6_ACCEPT_NO_CHECKSUM] = {STACK_ACCEPT_NO_CHECKSUM_IPV6, 1},
    [OPTION_IPV4_MIN_TTL] = {STACK_MIN_HOP_LIMIT_IPV4, 1},
    [OPTION_IPV6_MIN_HOP_LIMIT] = {STACK_MIN_HOP_LIMIT_IPV6, 1},
    [OPTION_IPV6_MTU] = {STACK_MTU_IPV6, 1},
};

static uint8_t chosen_byte(const struct socket *socket, enum option option)
{
    return options_include(&socket->options, option) ? (uint8_t)socket_option(socket, option) : 0;
}

static void apply_keepalive(const struct socket *socket)
{
    const uint64_t idle = SECOND * (unsigned)socket_option(socket, OPTION_KEEPALIVE_IDLE);
    sheaf_set_option(socket->handle, SHEAF_KEEPALIVE_INTERVAL,
                     SECOND * (unsigned)socket_option(socket, OPTION_KEEPALIVE_INTERVAL));
    sheaf_set_option(socket->handle, SHEAF_KEEPALIVE_PROBES,
                     (unsigned)socket_option(socket, OPTION_KEEPALIVE_PROBES));
    sheaf_set_option(socket->handle, SHEAF_KEEPALIVE,
                     socket_option(socket, OPTION_KEEPALIVE) ? idle : 0);
}

static int apply_congestion(const struct socket *socket)
{
    const char *name = socket->options.values[OPTION_CONGESTION].name;
    if (strcmp(name, "reno") == 0)
        return stack_set_option(socket->handle, STACK_RENO, 1);
    return sheaf_set_option(socket->handle, SHEAF_CONGESTION,
                            strcmp(name, "bbr") ? SHEAF_CUBIC : SHEAF_BBR);
}

/* Both families number these modes alike. */
static unsigned fragmentation_of(int mode)
{
    const unsigned by_the_link =
        FRAGMENTATION_LINK_MTU | FRAGMENTATION_BY_ROUTERS | FRAGMENTATION_IGNORE_ICMP;
    switch (mode) {
    case IP_PMTUDISC_DONT:
        return FRAGMENTATION_BY_ROUTERS;
    case IP_PMTUDISC_DO:
        return FRAGMENTATION_NEVER;
    case IP_PMTUDISC_PROBE:
        return FRAGMENTATION_NEVER | FRAGMENTATION_LINK_MTU;
    case IP_PMTUDISC_INTERFACE:
        return FRAGMENTATION_NEVER | by_the_link;
    case IP_PMTUDISC_OMIT:
        return by_the_link;
    default:
        return 0;
    }
}

/* Turning the error queue off empties it. */
static int apply_errors(const struct socket *socket, enum option option)
{
    const bool queues = socket_option(socket, option);
    while (!queues && !socket->is_stream && stack_peek_error(socket->handle))
        stack_consume_error(socket->handle);
    return stack_set_option(socket->handle,
                            option == OPTION_IPV4_ERRORS ? STACK_ICMP_ERRORS_IPV4
                                                         : STACK_ICMP_ERRORS_IPV6,
                            queues ? ICMP_ERRORS_ALL : ICMP_ERRORS_HARD);
}

static int apply_ip_option(const struct socket *socket, enum option option)
{
    struct sheaf_socket *handle = socket->handle;
    switch (option) {
    case OPTION_SENT_TTL:
    case OPTION_SENT_TOS:
        stack_set_ip_fields(handle, false, chosen_byte(socket, OPTION_SENT_TOS),
                            chosen_byte(socket, OPTION_SENT_TTL));
        return 0;
    case OPTION_SENT_HOP_LIMIT:
    case OPTION_SENT_CLASS:
        stack_set_ip_fields(handle, true, chosen_byte(socket, OPTION_SENT_CLASS),
                            chosen_byte(socket, OPTION_SENT_HOP_LIMIT));
        return 0;
    case OPTION_IPV4_DISCOVER:
        return stack_set_option(handle, STACK_FRAGMENTATION_IPV4,
                                fragmentation_of(socket_option(socket, option)));
    case OPTION_IPV6_DISCOVER:
    case OPTION_IPV6_DONT_FRAGMENT:
        return stack_set_option(
            handle, STACK_FRAGMENTATION_IPV6,
            fragmentation_of(socket_option(socket, OPTION_IPV6_DISCOVER)) |
                (socket_option(socket, OPTION_IPV6_DONT_FRAGMENT) ? FRAGMENTATION_NEVER : 0));
    case OPTION_IPV4_ERRORS:
    case OPTION_IPV6_ERRORS:
        return apply_errors(socket, option);
    default:
        return 0;
    }
}

static int apply_tcp_option(const struct socket *socket, enum option option)
{
    const int number = socket_option(socket, option);
    switch (option) {
    case OPTION_NO_DELAY:
    case OPTION_CORK:
        /* Setting TCP_NODELAY or clearing TCP_CORK sends held data. The next write corks again. */
        if ((option == OPTION_CORK) != (number != 0))
            stack_cork(socket->handle, false);
        if (option == OPTION_NO_DELAY)
            sheaf_set_option(socket->handle, SHEAF_NO_DELAY, (unsigned)number);
        return 0;
    case OPTION_MAX_SEGMENT:
        sheaf_set_option(socket->handle, SHEAF_MAX_SEGMENT, (unsigned)number);
        return 0;
    case OPTION_CONGESTION:
        return apply_congestion(socket);
    case OPTION_KEEPALIVE:
    case OPTION_KEEPALIVE_IDLE:
    case OPTION_KEEPALIVE_INTERVAL:
    case OPTION_KEEPALIVE_PROBES:
        apply_keepalive(socket);
        return 0;
    case OPTION_USER_TIMEOUT:
        return sheaf_set_option(socket->handle, SHEAF_USER_TIMEOUT, (unsigned)number * MILLISECOND);
    case OPTION_FIN_TIMEOUT:
        return stack_set_option(socket->handle, STACK_FIN_TIMEOUT,
                                number < 0 ? NEVER : (unsigned)number * SECOND);
    case OPTION_URGENT_INLINE:
        return stack_set_option(socket->handle, STACK_URGENT,
                                number ? URGENT_INLINE : URGENT_OUT_OF_BAND);
    default:
        return apply_ip_option(socket, option);
    }
}

int option_apply(struct socket *socket, enum option option)
{
    struct sheaf_socket *handle = socket->handle;
    const uint64_t number = (unsigned)socket_option(socket, option);
    const uint64_t rate = socket->options.values[OPTION_MAX_PACING_RATE].rate;
    const struct plain_effect *plain = &plain_effects[option];
    if (plain->unit)
        return stack_set_option(handle, plain->option, number * plain->unit);
    switch (option) {
    case OPTION_SEND_BUFFER:
        sheaf_set_option(handle, SHEAF_SEND_BUFFER, MIN(number, BUFFER_MAX));
        return 0;
    case OPTION_RECEIVE_BUFFER:
        sheaf_set_option(handle, SHEAF_RECEIVE_BUFFER, MIN(number, BUFFER_MAX));
        return 0;
    case OPTION_REUSE_ADDRESS:
        stack_set_reuse_address(handle, number);
        return 0;
    case OPTION_REUSE_PORT:
        stack_set_reuse_port(handle, number);
        return 0;
    case OPTION_MAX_PACING_RATE:
        return stack_set_option(handle, STACK_MAX_PACING_RATE, rate == UINT64_MAX ? 0 : rate);
    case OPTION_PRIORITY:
        return stack_set_option(handle, STACK_PRIORITY,
                                number == PRIORITY_INTERACTIVE || number == PRIORITY_CONTROL);
    case OPTION_DATAGRAM_CORK:
        if (!number)
            datagram_uncork(socket);
        return 0;
    default:
        return socket->is_stream ? apply_tcp_option(socket, option)
                                 : apply_ip_option(socket, option);
    }
}

void options_apply(struct socket *socket)
{
    for (unsigned word = 0; word < ARRAY_LENGTH(socket->options.chosen); word++) {
        for (uint64_t bits = socket->options.chosen[word]; bits; bits &= bits - 1)
            option_apply(socket, word * 64 + (unsigned)__builtin_ctzll(bits));
    }
    /* Here the defaults of Linux and of the stack differ. */
    if (socket->is_stream) {
        option_apply(socket, OPTION_URGENT_INLINE);
    } else {
        option_apply(socket, OPTION_IPV4_ERRORS);
        option_apply(socket, OPTION_IPV6_ERRORS);
    }
}
