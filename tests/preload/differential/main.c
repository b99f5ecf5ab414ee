/*
 * differential record FIRST COUNT IPV4 IPV6 > transcript
 * differential replay FIRST COUNT IPV4 IPV6 < transcript
 *
 * Replaying prints each sequence that differs, up to its first difference, and then fails.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "sequence.h"

#define SEQUENCES_MAX 1000 /* for the ports to last */
#define RECORDED_PORTS 2000
#define REPLAYED_PORTS 17000
#define EPHEMERAL_PORTS 32768
#define ROUNDS_UNTIL_IDLE 6 /* a handshake and a reset cross the loop link in fewer */
#define IDLE_TIMEOUT_MILLISECONDS 500
#define FAILURES_MAX 8

struct sequence sequence;

static bool replaying;
static volatile sig_atomic_t broken_pipes;
static char history[4 * STEPS * LINE_SIZE];

/* SplitMix64. */
unsigned random_below(unsigned limit)
{
    uint64_t bits = sequence.random_state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return (unsigned)((bits ^ bits >> 31) % limit);
}

void log_text(const char *format, ...)
{
    const size_t used = strlen(sequence.line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sequence.line + used, sizeof sequence.line - used, format, arguments);
    va_end(arguments);
}

ssize_t log_result(const char *call, ssize_t result)
{
    if (result < 0)
        log_text(" %s: %s", call, strerrorname_np(errno));
    else
        log_text(" %s: %zd", call, result);
    if (broken_pipes)
        log_text(" SIGPIPE");
    broken_pipes = 0;
    return result;
}

void log_host(const struct in6_addr *host)
{
    char text[INET6_ADDRSTRLEN];
    if (IN6_IS_ADDR_V4MAPPED(host) && host->s6_addr32[3] == sequence.ipv4.s_addr)
        log_text(" own4");
    else if (IN6_ARE_ADDR_EQUAL(host, &sequence.ipv6))
        log_text(" own6");
    else
        log_text(" %s", inet_ntop(AF_INET6, host, text, sizeof text));
}

void log_address(const union address *address, socklen_t length)
{
    const unsigned port = ntohs(address->ipv4.sin_port);
    log_text(" [%u", length);
    if (length) {
        const struct in6_addr mapped = {
            .s6_addr32 = {0, 0, htonl(0xffff), address->ipv4.sin_addr.s_addr}};
        log_host(address->any.sa_family == AF_INET ? &mapped : &address->ipv6.sin6_addr);
        if (port && port < EPHEMERAL_PORTS)
            log_text(" port %u", port - sequence.first_port);
        else
            log_text(port ? " ephemeral" : " none");
    }
    log_text("]");
}

/*
 * Returns whether something is under way. Which of the FIN-WAIT states holds is up to a timer, and
 * matters only in that Linux makes an edge of the change.
 */
static bool log_socket(struct slot *slot)
{
    struct pollfd watch = {slot->fd, POLLIN | POLLPRI | POLLOUT | POLLRDHUP | POLLWRBAND, 0};
    struct tcp_info info = {0};
    socklen_t length = sizeof info;
    int unsent = 0;
    if (slot->is_stream)
        getsockopt(slot->fd, IPPROTO_TCP, TCP_INFO, &info, &length);
    slot->state = info.tcpi_state == TCP_FIN_WAIT2 ? TCP_FIN_WAIT1 : info.tcpi_state;
    if (ioctl(slot->fd, FIONREAD, &slot->readable) < 0)
        slot->readable = (int)info.tcpi_unacked;
    poll(&watch, 1, 0);
    slot->events = watch.revents;
    slot->blocks = !(fcntl(slot->fd, F_GETFL) & O_NONBLOCK);
    length = sizeof slot->name;
    getsockname(slot->fd, &slot->name.any, &length);
    log_text(" | %td: s%u e%x r%d", slot - sequence.slots, slot->state, slot->events,
             slot->readable);
    int is_at_mark = 0;
    if (slot->is_stream && ioctl(slot->fd, SIOCATMARK, &is_at_mark) == 0 && is_at_mark)
        log_text(" mark");
    /* Linux goes on showing the port that a closed stream has given up. */
    if (slot->state == TCP_CLOSE)
        slot->name = slot->bound;
    else
        log_address(&slot->name, length);
    slot->is_adopted = slot->is_adopted || (slot->is_stream && slot->state != TCP_CLOSE);
    if (info.tcpi_state == TCP_FIN_WAIT1 && sequence.has_edges && !replaying)
        return true;
    return slot->is_stream && slot->state != TCP_CLOSE &&
           ioctl(slot->fd, SIOCOUTQNSD, &unsent) == 0 && unsent;
}

/* Lets frames cross. The kernel is asked for the acknowledgements that it would delay. */
static void exchange_frames(int driver_fd)
{
    int value = 1;
    for (const struct slot *slot = sequence.slots; !replaying && slot < sequence.slots + SLOTS;
         slot++) {
        if (slot->fd >= 0 && slot->is_stream)
            setsockopt(slot->fd, IPPROTO_TCP, TCP_QUICKACK, &value, sizeof value);
    }
    for (int i = 0; replaying && i < ROUNDS_UNTIL_IDLE; i++)
        ioctl(driver_fd, SIOCOUTQ, &value);
}

/* Describes all sockets, once nothing is under way: when the line is `expected`, or repeats. */
static void log_when_idle(int driver_fd, const char *expected)
{
    char earlier[LINE_SIZE] = "";
    for (int tries = 0; tries < IDLE_TIMEOUT_MILLISECONDS; tries++) {
        bool is_sending = false;
        exchange_frames(driver_fd);
        strcpy(sequence.line, "   "); /* NOLINT(clang-analyzer-security.insecureAPI.strcpy) */
        for (struct slot *slot = sequence.slots; slot < sequence.slots + SLOTS; slot++)
            is_sending = (slot->fd >= 0 && log_socket(slot)) || is_sending;
        if (!is_sending && !strcmp(sequence.line, expected ? expected : earlier))
            return;
        memcpy(earlier, sequence.line, sizeof earlier);
        if (tries)
            usleep(1000);
    }
}

/* Most steps are those that bring a socket of this kind forward. */
static void make_step(void)
{
    static void (*const any[])(struct slot *) = {
        step_bind,       step_listen,     step_connect,      step_disconnect, step_accept,
        step_shutdown,   step_shutdown,   step_close,        step_close,      step_duplicate,
        step_name,       step_name,       step_send,         step_receive,    step_set_option,
        step_set_option, step_get_option, step_take_error,   step_select,     step_watch,
        step_watch,      step_wait,       step_set_blocking, step_wait,       step_wait,
    };
    struct slot *slot = &sequence.slots[random_below(SLOTS)];
    const bool has_port = slot->name.ipv4.sin_port != 0;
    snprintf(sequence.line, sizeof sequence.line, "%td", slot - sequence.slots);
    for (struct slot *other = sequence.slots; slot->fd < 0 && other < sequence.slots + SLOTS;
         other++) {
        if (other->fd >= 0 && other->state == TCP_LISTEN && other->readable && random_below(4))
            slot = other;
    }
    if (slot->fd < 0)
        step_open(slot);
    else if (sequence.is_unusual && !random_below(8))
        step_set_option(slot);
    else if (random_below(5) < 2)
        any[random_below(ARRAY_LENGTH(any))](slot);
    else if (slot->state == TCP_LISTEN)
        (slot->readable ? step_accept : step_wait)(slot);
    else if (slot->state == TCP_CLOSE && !(slot->events & POLLRDHUP))
        (has_port ? (random_below(3) ? step_listen : step_connect)
                  : (random_below(4) ? step_connect : step_bind))(slot);
    else if (!slot->is_stream && !has_port && random_below(2))
        step_bind(slot);
    else
        (random_below(2) ? step_send : step_receive)(slot);
}

static void read_line(char line[LINE_SIZE + 1])
{
    if (!fgets(line, LINE_SIZE + 1, stdin)) {
        puts("the transcript ends early");
        exit(EXIT_FAILURE);
    }
    line[strcspn(line, "\n")] = 0;
}

/* Writes the line to the transcript, or returns whether it is the one there. */
static bool matches_transcript(unsigned seed, const char *expected)
{
    const size_t used = strlen(history);
    if (!replaying)
        return puts(sequence.line) >= 0;
    if (!strcmp(sequence.line, expected)) {
        snprintf(history + used, sizeof history - used, "%s\n", expected);
        return true;
    }
    printf("%sseed %u differs\n  Linux: %s\n  Sheaf: %s\n\n", history, seed, expected,
           sequence.line);
    return false;
}

static bool run_sequence(unsigned seed, int driver_fd)
{
    char expected[2][LINE_SIZE + 1] = {""};
    bool is_same = true;
    history[0] = 0;
    sequence.random_state = seed;
    sequence.sent = 0;
    sequence.has_edges = false;
    sequence.is_unusual = seed % 2;
    sequence.shared_ports = 0;
    sequence.first_port = sequence.next_port++;
    sequence.epoll = epoll_create1(0);
    for (struct slot *slot = sequence.slots; slot < sequence.slots + SLOTS; slot++)
        *slot = (struct slot){.fd = -1};
    for (sequence.step = 0; sequence.step < STEPS; sequence.step++) {
        for (int i = 0; replaying && i < 2; i++)
            read_line(expected[i]);
        if (is_same) {
            make_step();
            is_same = matches_transcript(seed, expected[0]);
        }
        if (is_same) {
            log_when_idle(driver_fd, replaying ? expected[1] : NULL);
            is_same = matches_transcript(seed, expected[1]);
        }
    }
    for (struct slot *slot = sequence.slots; slot < sequence.slots + SLOTS; slot++) {
        if (slot->fd >= 0)
            close(slot->fd);
    }
    close(sequence.epoll);
    return is_same;
}

static void count_broken_pipe(int number)
{
    (void)number;
    broken_pipes = 1;
}

int main(int count, char **words)
{
    if (count != 6 || strtoul(words[3], NULL, 10) > SEQUENCES_MAX ||
        inet_pton(AF_INET, words[4], &sequence.ipv4) != 1 ||
        inet_pton(AF_INET6, words[5], &sequence.ipv6) != 1) {
        fputs("usage: differential record|replay FIRST COUNT IPV4 IPV6\n", stderr);
        return 2;
    }
    const unsigned first = (unsigned)strtoul(words[2], NULL, 10);
    const unsigned end = first + (unsigned)strtoul(words[3], NULL, 10);
    const struct sockaddr_in own = {.sin_family = AF_INET, .sin_addr = sequence.ipv4};
    const int driver_fd = socket(AF_INET, SOCK_DGRAM, 0);
    if (bind(driver_fd, (const struct sockaddr *)&own, sizeof own) < 0) {
        perror(words[4]);
        return EXIT_FAILURE;
    }
    replaying = !strcmp(words[1], "replay");
    sequence.next_port = replaying ? REPLAYED_PORTS : RECORDED_PORTS;
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = count_broken_pipe}, NULL);
    prepare_payload();
    unsigned failures = 0;
    for (unsigned seed = first; seed < end && failures < FAILURES_MAX; seed++)
        failures += !run_sequence(seed, driver_fd);
    close(driver_fd);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
