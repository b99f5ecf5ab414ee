/* Calls that block: time-outs, signals, full buffers, and other threads. */
#include <fcntl.h>
#include <linux/sockios.h>
#include <pthread.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <time.h>

#include "fixture.h"

#define TIMEOUT (20 * MILLISECOND)
#define BULK (8 * MIB)

static uint8_t bulk[BULK];
static uint8_t room[BULK];
static volatile sig_atomic_t signals;
static volatile sig_atomic_t written_by_handler = -1;

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

static void set_timeout(int fd, int name)
{
    const struct timeval timeout = {.tv_usec = TIMEOUT / MICROSECOND};
    assert_fails(setsockopt(fd, SOL_SOCKET, name, &timeout, sizeof timeout), 0);
}

#define assert_times_out(call, error)          \
    do {                                       \
        const uint64_t start = now();          \
        assert_fails(call, error);             \
        assert_true(now() - start >= TIMEOUT); \
    } while (0)

static void fill_bulk(void)
{
    for (size_t i = 0; i < BULK; i++)
        bulk[i] = (uint8_t)(i * 7 + i / 251);
    memset(room, 0, sizeof room);
}

SOCKET_CASE(receive_timeout_is_inherited_and_may_be_set_before_the_socket_is_sheafs)
{
    const int listener = open_for(OWN, SOCK_STREAM);
    set_timeout(listener, SO_RCVTIMEO);
    assert_fails(listen(listener, 1), 0);
    assert_times_out(accept(listener, NULL, NULL), EAGAIN);
    const int client = connected_to(OWN, port_of(listener), SOCK_STREAM);
    await(listener, POLLIN);
    const int server = close_later(accept(listener, NULL, NULL));
    assert_times_out(read(server, room, 10), EAGAIN);
    assert_int_equal(write(client, "abc", 3), 3);
    await(server, POLLIN);
    assert_int_equal(recv(server, room, 10, MSG_WAITALL), 3);

    const int datagrams = bound_to(OWN6, 0, SOCK_DGRAM);
    set_timeout(datagrams, SO_RCVTIMEO);
    assert_times_out(read(datagrams, room, 10), EAGAIN);
}

SOCKET_CASE(send_timeout_gives_what_was_taken_and_then_eagain)
{
    const struct pair pair = connected_pair();
    ssize_t sent = 0;
    set_timeout(pair.client, SO_SNDTIMEO);
    assert_in_range(write(pair.client, bulk, BULK), 1, BULK - 1);
    while ((sent = write(pair.client, bulk, BULK)) > 0)
        continue;
    assert_fails(sent, EAGAIN);
}

SOCKET_CASE(unanswered_connect_stays_in_progress)
{
    const int fd = open_for(ABSENT, SOCK_STREAM);
    struct pollfd watch = {fd, POLLIN | POLLOUT, 0};
    set_timeout(fd, SO_SNDTIMEO);
    assert_times_out(connect_to(fd, ABSENT, 80), EINPROGRESS);
    assert_times_out(connect_to(fd, ABSENT, 80), EALREADY);
    assert_fails(send(fd, "a", 1, MSG_DONTWAIT), EAGAIN);
    assert_fails(recv(fd, room, 1, MSG_DONTWAIT), EAGAIN);
    assert_int_equal(poll(&watch, 1, 0), 0);
    assert_fails(shutdown(fd, SHUT_WR), 0);
    assert_int_equal(await(fd, POLLOUT), POLLOUT | POLLERR | POLLHUP);
    assert_int_equal(get_number(fd, SOL_SOCKET, SO_ERROR), ECONNRESET);
}

static void count_signal(int number)
{
    (void)number;
    if (++signals == 3 && written_by_handler >= 0)
        written_by_handler = (sig_atomic_t)write(written_by_handler, "x", 1);
}

/* They repeat, so that one comes while the call sleeps. */
static void start_alarms(int flags)
{
    const struct timeval interval = {.tv_usec = 5000};
    signals = 0;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_signal, .sa_flags = flags}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){interval, interval}, NULL);
}

static void stop_alarms(void)
{
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    written_by_handler = -1;
}

SOCKET_CASE(signal_interrupts_each_blocking_call_and_loses_nothing)
{
    const struct pair pair = connected_pair();
    const int listener = listening_on(OWN);
    start_alarms(0);
    assert_fails(read(pair.server, room, 10), EINTR);
    assert_fails(accept(listener, NULL, NULL), EINTR);
    assert_fails(recv(bound_to(OWN, 0, SOCK_DGRAM), room, 10, 0), EINTR);
    assert_fails(connect_to(open_for(ABSENT, SOCK_STREAM), ABSENT, 80), EINTR);
    fill_bulk();
    const ssize_t sent = write(pair.client, bulk, BULK);
    stop_alarms();
    assert_in_range(sent, 1, BULK - 1);
    assert_fails(shutdown(pair.client, SHUT_WR), 0);
    assert_int_equal(recv(pair.server, room, BULK, MSG_WAITALL), sent);
    assert_memory_equal(room, bulk, (size_t)sent);
}

SOCKET_CASE(call_restarts_if_the_handler_asks_unless_it_has_a_timeout)
{
    const struct pair pair = connected_pair();
    const struct timeval long_time = {.tv_sec = 100};
    written_by_handler = pair.client;
    start_alarms(SA_RESTART);
    assert_int_equal(read(pair.server, room, 10), 1);
    assert_true(signals >= 3);
    setsockopt(pair.server, SOL_SOCKET, SO_RCVTIMEO, &long_time, sizeof long_time);
    assert_fails(read(pair.server, room, 10), EINTR);
    stop_alarms();
}

SOCKET_CASE(broken_pipe_raises_its_signal_before_the_call_returns)
{
    const struct pair pair = connected_pair();
    signals = 0;
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = count_signal}, NULL);
    assert_fails(shutdown(pair.client, SHUT_WR), 0);
    assert_fails(send(pair.client, "a", 1, MSG_NOSIGNAL), EPIPE);
    assert_int_equal(signals, 0);
    assert_fails(write(pair.client, "a", 1), EPIPE);
    assert_int_equal(signals, 1);
}

SOCKET_CASE(full_socket_becomes_writable_when_its_peer_reads)
{
    const struct pair pair = connected_pair();
    size_t sent = 0;
    int queued = 0;
    fill_bulk();
    /* A shared socket is also full for a moment while its relay lags behind. */
    for (int round = 0; round < 100 && !queued; round++) {
        for (ssize_t more = 0; more >= 0;
             more = send(pair.client, bulk + sent, BULK - sent, MSG_DONTWAIT))
            sent += (size_t)more;
        assert_int_equal(errno, EAGAIN);
        assert_fails(ioctl(pair.client, SIOCOUTQ, &queued), 0);
    }
    assert_in_range(queued, 1, sent);
    assert_int_equal(recv(pair.server, room, sent, MSG_WAITALL), sent);
    assert_memory_equal(room, bulk, sent);
    assert_int_equal(await(pair.client, POLLOUT), POLLOUT);
}

static void *read_bulk(void *fd)
{
    struct iovec halves[] = {{room, 1000}, {room + 1000, BULK - 1000}};
    struct msghdr message = {.msg_iov = halves, .msg_iovlen = 2};
    return recvmsg(*(int *)fd, &message, MSG_WAITALL) == BULK ? fd : NULL;
}

static void assert_bulk_was_read(pthread_t reader)
{
    void *result = NULL;
    assert_int_equal(pthread_join(reader, &result), 0);
    assert_non_null(result);
    assert_memory_equal(room, bulk, BULK);
}

SOCKET_CASE(blocking_calls_move_all_of_many_buffers_worth)
{
    struct pair pair = connected_pair();
    const struct iovec halves[] = {{bulk, BULK / 2 + 1}, {bulk + BULK / 2 + 1, BULK / 2 - 1}};
    pthread_t reader;
    fill_bulk();
    assert_int_equal(pthread_create(&reader, NULL, read_bulk, &pair.server), 0);
    assert_int_equal(writev(pair.client, halves, 2), BULK);
    assert_bulk_was_read(reader);
}

SOCKET_CASE(sendfile_moves_the_offset_that_it_is_given_or_else_the_files)
{
    struct pair pair = connected_pair();
    const int file = close_later(memfd_create("bulk", 0));
    off64_t offset = 0;
    pthread_t reader;
    fill_bulk();
    assert_int_equal(write(file, bulk, BULK), BULK);
    assert_int_equal(lseek(file, MIB, SEEK_SET), MIB);
    assert_int_equal(pthread_create(&reader, NULL, read_bulk, &pair.server), 0);
    assert_int_equal(sendfile64(pair.client, file, &offset, MIB), MIB);
    assert_int_equal(offset, MIB);
    assert_int_equal(sendfile(pair.client, file, NULL, 2 * BULK), BULK - MIB);
    assert_int_equal(lseek(file, 0, SEEK_CUR), BULK);
    assert_int_equal(sendfile(pair.client, file, NULL, 1), 0);
    assert_fails(sendfile(pair.client, -1, NULL, 1), EBADF);
    assert_bulk_was_read(reader);
}

static void *shut_down_soon(void *fd)
{
    usleep(TIMEOUT / MICROSECOND);
    shutdown(*(int *)fd, SHUT_RD);
    return NULL;
}

SOCKET_CASE(shutdown_wakes_a_thread_that_reads_or_accepts)
{
    int fds[] = {connected_pair().server, bound_to(OWN, 0, SOCK_DGRAM), listening_on("0.0.0.0")};
    for (size_t i = 0; i < ARRAY_LENGTH(fds); i++) {
        pthread_t other;
        assert_int_equal(pthread_create(&other, NULL, shut_down_soon, &fds[i]), 0);
        if (i < 2)
            assert_int_equal(read(fds[i], room, 10), 0);
        else
            assert_fails(accept(fds[i], NULL, NULL), EINVAL);
        pthread_join(other, NULL);
    }
}
