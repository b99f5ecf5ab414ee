/*
 * differential record FIRST COUNT IPV4 IPV6 > transcript
 * differential replay FIRST COUNT IPV4 IPV6 < transcript
 *
 * Replaying prints each game that differs, up to its first difference, and then fails.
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

#include "game.h"

#define GAMES_MAX 1000 /* for the ports to last */
#define RECORDED_PORTS 2000
#define REPLAYED_PORTS 17000
#define EPHEMERAL_PORTS 32768
#define ROUNDS_TO_SETTLE 6 /* a handshake and a reset cross the loop link in fewer */
#define PATIENCE_MILLISECONDS 500
#define FAILURES_MAX 8

struct game game;

static bool replaying;
static volatile sig_atomic_t broken_pipes;
static char history[4 * MOVES * LINE_SIZE];

/* SplitMix64. */
unsigned roll(unsigned sides)
{
    uint64_t bits = game.dice += 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return (unsigned)((bits ^ bits >> 31) % sides);
}

void say(const char *format, ...)
{
    const size_t used = strlen(game.line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(game.line + used, sizeof game.line - used, format, arguments);
    va_end(arguments);
}

ssize_t say_result(const char *call, ssize_t result)
{
    if (result < 0)
        say(" %s: %s", call, strerrorname_np(errno));
    else
        say(" %s: %zd", call, result);
    if (broken_pipes)
        say(" SIGPIPE");
    broken_pipes = 0;
    return result;
}

void say_host(const struct in6_addr *host)
{
    char text[INET6_ADDRSTRLEN];
    if (IN6_IS_ADDR_V4MAPPED(host) && host->s6_addr32[3] == game.ipv4.s_addr)
        say(" own4");
    else if (IN6_ARE_ADDR_EQUAL(host, &game.ipv6))
        say(" own6");
    else
        say(" %s", inet_ntop(AF_INET6, host, text, sizeof text));
}

void say_address(const union address *address, socklen_t length)
{
    const unsigned port = ntohs(address->ipv4.sin_port);
    say(" [%u", length);
    if (length) {
        const struct in6_addr mapped = {
            .s6_addr32 = {0, 0, htonl(0xffff), address->ipv4.sin_addr.s_addr}};
        say_host(address->any.sa_family == AF_INET ? &mapped : &address->ipv6.sin6_addr);
        if (port && port < EPHEMERAL_PORTS)
            say(" port %u", port - game.first_port);
        else
            say(port ? " ephemeral" : " none");
    }
    say("]");
}

/*
 * Returns whether something is under way. Which of the FIN-WAIT states holds is up to a timer, and
 * matters only in that Linux makes an edge of the change.
 */
static bool look_at(struct slot *slot)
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
    say(" | %td: s%u e%x r%d", slot - game.slots, slot->state, slot->events, slot->readable);
    /* Linux goes on showing the port that a closed stream has given up. */
    if (slot->state == TCP_CLOSE)
        slot->name = slot->bound;
    else
        say_address(&slot->name, length);
    slot->is_taken = slot->is_taken || (slot->is_stream && slot->state != TCP_CLOSE);
    if (info.tcpi_state == TCP_FIN_WAIT1 && game.has_edges && !replaying)
        return true;
    return slot->is_stream && slot->state != TCP_CLOSE &&
           ioctl(slot->fd, SIOCOUTQNSD, &unsent) == 0 && unsent;
}

/* Lets frames cross. The kernel is asked for the acknowledgements that it would delay. */
static void stir(int stirrer)
{
    int figure = 1;
    for (const struct slot *slot = game.slots; !replaying && slot < game.slots + SLOTS; slot++) {
        if (slot->fd >= 0 && slot->is_stream)
            setsockopt(slot->fd, IPPROTO_TCP, TCP_QUICKACK, &figure, sizeof figure);
    }
    for (int i = 0; replaying && i < ROUNDS_TO_SETTLE; i++)
        ioctl(stirrer, SIOCOUTQ, &figure);
}

/* Describes all sockets, once nothing is under way: when the line is `expected`, or repeats. */
static void settle(int stirrer, const char *expected)
{
    char earlier[LINE_SIZE] = "";
    for (int tries = 0; tries < PATIENCE_MILLISECONDS; tries++) {
        bool is_sending = false;
        stir(stirrer);
        strcpy(game.line, "   "); /* NOLINT(clang-analyzer-security.insecureAPI.strcpy) */
        for (struct slot *slot = game.slots; slot < game.slots + SLOTS; slot++)
            is_sending = (slot->fd >= 0 && look_at(slot)) || is_sending;
        if (!is_sending && !strcmp(game.line, expected ? expected : earlier))
            return;
        memcpy(earlier, game.line, sizeof earlier);
        if (tries)
            usleep(1000);
    }
}

/* Most moves are those that bring a socket of this kind forward. */
static void make_move(void)
{
    static void (*const any[])(struct slot *) = {
        move_bind,       move_listen,     move_connect,      move_disconnect, move_accept,
        move_shutdown,   move_shutdown,   move_close,        move_close,      move_duplicate,
        move_name,       move_name,       move_send,         move_receive,    move_set_option,
        move_set_option, move_get_option, move_take_error,   move_select,     move_watch,
        move_watch,      move_wait,       move_set_blocking, move_wait,       move_wait,
    };
    struct slot *slot = &game.slots[roll(SLOTS)];
    const bool has_port = slot->name.ipv4.sin_port != 0;
    snprintf(game.line, sizeof game.line, "%td", slot - game.slots);
    for (struct slot *other = game.slots; slot->fd < 0 && other < game.slots + SLOTS; other++) {
        if (other->fd >= 0 && other->state == TCP_LISTEN && other->readable && roll(4))
            slot = other;
    }
    if (slot->fd < 0)
        move_open(slot);
    else if (roll(5) < 2)
        any[roll(ARRAY_LENGTH(any))](slot);
    else if (slot->state == TCP_LISTEN)
        (slot->readable ? move_accept : move_wait)(slot);
    else if (slot->state == TCP_CLOSE && !(slot->events & POLLRDHUP))
        (has_port ? (roll(3) ? move_listen : move_connect)
                  : (roll(4) ? move_connect : move_bind))(slot);
    else if (!slot->is_stream && !has_port && roll(2))
        move_bind(slot);
    else
        (roll(2) ? move_send : move_receive)(slot);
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
static bool agrees(unsigned seed, const char *expected)
{
    const size_t used = strlen(history);
    if (!replaying)
        return puts(game.line) >= 0;
    if (!strcmp(game.line, expected)) {
        snprintf(history + used, sizeof history - used, "%s\n", expected);
        return true;
    }
    printf("%sseed %u differs\n  Linux: %s\n  Sheaf: %s\n\n", history, seed, expected, game.line);
    return false;
}

static bool play(unsigned seed, int stirrer)
{
    char expected[2][LINE_SIZE + 1] = {""};
    bool is_same = true;
    history[0] = 0;
    game.dice = seed;
    game.sent = 0;
    game.has_edges = false;
    game.shared_ports = 0;
    game.first_port = game.next_port++;
    game.epoll = epoll_create1(0);
    for (struct slot *slot = game.slots; slot < game.slots + SLOTS; slot++)
        *slot = (struct slot){.fd = -1};
    for (game.move = 0; game.move < MOVES; game.move++) {
        for (int i = 0; replaying && i < 2; i++)
            read_line(expected[i]);
        if (is_same) {
            make_move();
            is_same = agrees(seed, expected[0]);
        }
        if (is_same) {
            settle(stirrer, replaying ? expected[1] : NULL);
            is_same = agrees(seed, expected[1]);
        }
    }
    for (struct slot *slot = game.slots; slot < game.slots + SLOTS; slot++) {
        if (slot->fd >= 0)
            close(slot->fd);
    }
    close(game.epoll);
    return is_same;
}

static void count_broken_pipe(int number)
{
    (void)number;
    broken_pipes = 1;
}

int main(int count, char **words)
{
    if (count != 6 || strtoul(words[3], NULL, 10) > GAMES_MAX ||
        inet_pton(AF_INET, words[4], &game.ipv4) != 1 ||
        inet_pton(AF_INET6, words[5], &game.ipv6) != 1) {
        fputs("usage: differential record|replay FIRST COUNT IPV4 IPV6\n", stderr);
        return 2;
    }
    const unsigned first = (unsigned)strtoul(words[2], NULL, 10);
    const unsigned end = first + (unsigned)strtoul(words[3], NULL, 10);
    const struct sockaddr_in own = {.sin_family = AF_INET, .sin_addr = game.ipv4};
    const int stirrer = socket(AF_INET, SOCK_DGRAM, 0);
    if (bind(stirrer, (const struct sockaddr *)&own, sizeof own) < 0) {
        perror(words[4]);
        return EXIT_FAILURE;
    }
    replaying = !strcmp(words[1], "replay");
    game.next_port = replaying ? REPLAYED_PORTS : RECORDED_PORTS;
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = count_broken_pipe}, NULL);
    prepare_payload();
    unsigned failures = 0;
    for (unsigned seed = first; seed < end && failures < FAILURES_MAX; seed++)
        failures += !play(seed, stirrer);
    close(stirrer);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
