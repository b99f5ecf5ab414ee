/*
 * Test cases for signals, cancellation, children and stdio: interruptions CASE ADDRESS.
 * Each runs on the kernel too, which shows that what it expects is right.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#if !__GLIBC_PREREQ(2, 35)
__attribute__((weak)) int epoll_pwait2(int fd, struct epoll_event *events, int room,
                                       const struct timespec *time, const sigset_t *mask);
#endif

#define EXPECT(condition) expect(condition, __LINE__)

static int near;
static int far;
static atomic_int handled;

static void expect(bool holds, int line)
{
    if (holds)
        return;
    fprintf(stderr, "line %d does not hold; errno is %d\n", line, errno);
    _exit(1);
}

static void connect_ends(const char *host)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(host)};
    socklen_t length = sizeof address;
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    EXPECT(!bind(listener, (struct sockaddr *)&address, length) && !listen(listener, 1));
    EXPECT(!getsockname(listener, (struct sockaddr *)&address, &length));
    near = socket(AF_INET, SOCK_STREAM, 0);
    EXPECT(!connect(near, (struct sockaddr *)&address, length));
    far = accept(listener, NULL, NULL);
    EXPECT(far >= 0 && !close(listener));
}

static void expect_working(void)
{
    char byte = 0;
    EXPECT(write(near, "w", 1) == 1 && read(far, &byte, 1) == 1 && byte == 'w');
}

static void expect_ended(void)
{
    char byte = 0;
    EXPECT(read(far, &byte, 1) == 0);
}

/* It repeats, since the first may come before the call that it is meant for. */
static void alarm_every(long microseconds, void (*handler)(int), int flags)
{
    const struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    const struct itimerval timer = {{0, microseconds}, {0, microseconds}};
    EXPECT(!sigaction(SIGALRM, &action, NULL) && !setitimer(ITIMER_REAL, &timer, NULL));
}

static void count(int number)
{
    (void)number;
    handled++;
}

static void every_wait_is_interrupted(void)
{
    char byte = 0;
    fd_set set;
    struct epoll_event event = {.events = EPOLLIN};
    const int poller = epoll_create1(0);
    EXPECT(!epoll_ctl(poller, EPOLL_CTL_ADD, far, &event));
    FD_ZERO(&set);
    FD_SET(far, &set);
    alarm_every(2000, count, 0);
    EXPECT(read(far, &byte, 1) == -1 && errno == EINTR && handled);
    alarm_every(2000, count, SA_RESTART);
    EXPECT(poll(&(struct pollfd){far, POLLIN, 0}, 1, -1) == -1 && errno == EINTR);
    EXPECT(epoll_wait(poller, &event, 1, -1) == -1 && errno == EINTR);
    struct timeval time = {.tv_sec = 1000};
    EXPECT(select(far + 1, &set, NULL, NULL, &time) == -1 && errno == EINTR);
    EXPECT(FD_ISSET(far, &set) && time.tv_sec > 900 && time.tv_sec < 1000);
}

static void write_the_fifth_time(int number)
{
    (void)number;
    if (++handled == 5)
        EXPECT(write(near, "x", 1) == 1);
}

static void a_read_restarts(void)
{
    char byte = 0;
    alarm_every(2000, write_the_fifth_time, SA_RESTART);
    EXPECT(read(far, &byte, 1) == 1 && handled >= 5);
}

static void write_one(int number)
{
    (void)number;
    if (handled < 2000) {
        EXPECT(write(near, "h", 1) == 1 && !close(dup(near)));
        handled++;
    }
}

static void handlers_use_a_busy_socket(void)
{
    alarm_every(100, write_one, SA_RESTART);
    for (int heard = 0; heard < 2000;) {
        char bytes[4096];
        EXPECT(write(near, "m", 1) == 1);
        const ssize_t length = read(far, bytes, sizeof bytes);
        EXPECT(length > 0);
        for (ssize_t i = 0; i < length; i++)
            heard += bytes[i] == 'h';
    }
}

static sigjmp_buf escape;

static void jump(int number)
{
    signal(number, SIG_IGN);
    siglongjmp(escape, 1);
}

static void a_handler_jumps_out_of_a_read(void)
{
    static char abandoned[1 << 16];
    if (!sigsetjmp(escape, true)) {
        alarm_every(5000, jump, SA_RESTART);
        EXPECT(read(far, abandoned, sizeof abandoned) < -1);
    }
    expect_working();
    EXPECT(!abandoned[0] && !close(far));
    EXPECT(read(near, abandoned, 1) == 0);
}

static void record_value(int number, siginfo_t *details, void *context)
{
    (void)number;
    (void)context;
    handled += details->si_value.sival_int;
}

static void a_mask_lets_a_pending_signal_in(void)
{
    const struct sigaction once = {.sa_sigaction = record_value,
                                   .sa_flags = (int)(SA_SIGINFO | SA_RESETHAND | SA_NODEFER)};
    struct epoll_event event = {.events = EPOLLIN};
    const int poller = epoll_create1(0);
    sigset_t blocked;
    sigset_t open;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    EXPECT(!sigprocmask(SIG_BLOCK, &blocked, &open));
    EXPECT(!epoll_ctl(poller, EPOLL_CTL_ADD, far, &event));
    for (int way = 0; way < 4; way++) {
        fd_set set;
        FD_ZERO(&set);
        FD_SET(far, &set);
        handled = 0;
        EXPECT(!sigaction(SIGUSR1, &once, NULL));
        EXPECT(!sigqueue(getpid(), SIGUSR1, (union sigval){.sival_int = 7}) && !handled);
        const int result = way == 0   ? ppoll(&(struct pollfd){far, POLLIN, 0}, 1, NULL, &open)
                           : way == 1 ? pselect(far + 1, &set, NULL, NULL, NULL, &open)
                           : way == 2 ? epoll_pwait(poller, &event, 1, -1, &open)
                                      : epoll_pwait2(poller, &event, 1, NULL, &open);
        EXPECT(result == -1 && errno == EINTR && handled == 7);
        EXPECT(!sigprocmask(SIG_BLOCK, NULL, &blocked) && sigismember(&blocked, SIGUSR1));
        EXPECT(signal(SIGUSR1, count) == SIG_DFL);
    }
    struct sigaction old;
    EXPECT(!sigaction(SIGUSR1, NULL, &old) && old.sa_handler == count);
    EXPECT(!(old.sa_flags & SA_SIGINFO) && signal(SIGUSR1, SIG_DFL) == count);
}

static void *read_for_ever(void *way)
{
    static char byte;
    if (*(const int *)way == 1)
        pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL); /* NOLINT(cert-pos47-c) */
    handled++;
    for (;;)
        recv(far, &byte, 1, *(const int *)way == 2 ? MSG_DONTWAIT : 0);
    return NULL;
}

static void threads_are_cancelled(void)
{
    for (int round = 0; round < 60; round++) {
        int way = round % 3;
        pthread_t thread;
        void *result = NULL;
        EXPECT(!pthread_create(&thread, NULL, read_for_ever, &way));
        while (handled <= round)
            usleep(10);
        usleep((useconds_t)round * 20);
        EXPECT(!pthread_cancel(thread) && !pthread_join(thread, &result));
        EXPECT(result == PTHREAD_CANCELED);
        expect_working();
    }
}

static void expect_success(pid_t child)
{
    int status = 1;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    expect_working();
}

static void children_leave_the_parent_alone(void)
{
    char *words[] = {"true", NULL};
    pid_t child = fork();
    if (!child)
        exit(close(near));
    expect_success(child);
    child = _Fork();
    if (!child)
        _exit(close(near));
    expect_success(child);
    /* NOLINTBEGIN(*fork*): programs do all of this */
    child = vfork();
    if (!child) {
        dup2(STDIN_FILENO, near);
        close(far);
        closefrom(3);
        execvp(words[0], words);
        _exit(1);
    }
    /* NOLINTEND(*fork*) */
    expect_success(child);
    EXPECT(!posix_spawnp(&child, words[0], NULL, NULL, words, environ));
    expect_success(child);
    EXPECT(system("true") == 0); /* NOLINT(cert-env33-c) */
    expect_working();
}

static void stdio_streams(void)
{
    char line[16];
    FILE *out = fdopen(near, "w");
    FILE *in = fdopen(far, "r");
    EXPECT(out && in && fileno(out) == near);
    EXPECT(dprintf(near, "%d", 1) == 1 && fputs("2\n", out) >= 0 && !fclose(out));
    EXPECT(fcntl(near, F_GETFD) == -1);
    EXPECT(fgets(line, sizeof line, in) && strcmp(line, "12\n") == 0);
    EXPECT(fgetc(in) == EOF && feof(in) && !fclose(in));
}

static void a_stream_is_reopened(void)
{
    char byte = 0;
    FILE *stream = fdopen(near, "w");
    EXPECT(stream && fputc('r', stream) == 'r' && freopen("/dev/zero", "r", stream));
    EXPECT(fgetc(stream) == 0 && !fclose(stream) && read(far, &byte, 1) == 1 && byte == 'r');
    expect_ended();
}

static void *read_a_line(void *stream)
{
    char line[16];
    EXPECT(!fgets(line, sizeof line, stream));
    return NULL;
}

static void exit_while_a_thread_reads_a_stream(void)
{
    pthread_t thread;
    FILE *in = fdopen(far, "r");
    EXPECT(in && !pthread_create(&thread, NULL, read_a_line, in));
    while (ftrylockfile(in) == 0) {
        funlockfile(in);
        usleep(1000);
    }
}

static void a_stream_is_opened_before_connecting(void)
{
    struct sockaddr_in address;
    socklen_t length = sizeof address;
    char byte = 0;
    const int receiver = socket(AF_INET, SOCK_DGRAM, 0);
    const int sender = socket(AF_INET, SOCK_DGRAM, 0);
    FILE *out = fdopen(sender, "w");
    EXPECT(out && !getsockname(far, (struct sockaddr *)&address, &length));
    EXPECT(!bind(receiver, (struct sockaddr *)&address, length));
    EXPECT(!connect(sender, (struct sockaddr *)&address, length));
    EXPECT(fputc('s', out) == 's' && !fclose(out) && read(receiver, &byte, 1) == 1 && byte == 's');
}

static void standard_streams_on_sockets(void)
{
    char line[16];
    const int saved = dup(STDOUT_FILENO);
    EXPECT(printf("%d", 1) == 1);
    EXPECT(dup2(near, STDOUT_FILENO) == STDOUT_FILENO && dup2(far, STDIN_FILENO) == STDIN_FILENO);
    EXPECT(puts("2\n3") >= 0 && !fflush(stdout) && dup2(saved, STDOUT_FILENO) == STDOUT_FILENO);
    EXPECT(fgets(line, sizeof line, stdin) && strcmp(line, "12\n") == 0 && getchar() == '3');
    EXPECT(dup2(near, STDOUT_FILENO) == STDOUT_FILENO && !close(near));
    EXPECT(putchar('4') == '4' && !fclose(stdout));
    EXPECT(fread(line, 1, sizeof line, stdin) == 2 && memcmp(line, "\n4", 2) == 0);
    EXPECT(freopen("/dev/zero", "r", stdin) && fgetc(stdin) == 0);
}

static void *outlive(void *main_thread)
{
    EXPECT(!pthread_join(*(pthread_t *)main_thread, NULL));
    usleep(250000);
    expect_working();
    handled++;
    return NULL;
}

static void expect_handled(void)
{
    EXPECT(handled);
}

static void the_last_thread_ends_the_process(void)
{
    static pthread_t threads[2];
    threads[0] = pthread_self();
    EXPECT(!atexit(expect_handled) && !pthread_create(&threads[1], NULL, outlive, threads));
    pthread_exit(NULL);
}

static ssize_t raise_alarm(void *cookie, const char *data, size_t size)
{
    (void)cookie;
    (void)data;
    raise(SIGALRM);
    return (ssize_t)size;
}

static void end_at_once(int number)
{
    _exit(number != SIGALRM);
}

/* malloc_stats() prints with the heap locked, unless a sanitizer has replaced it. */
static void a_handler_exits_while_the_heap_is_locked(void)
{
    EXPECT(signal(SIGALRM, end_at_once) != SIG_ERR && write(near, "x", 1) == 1);
    stderr = fopencookie(NULL, "w", (cookie_io_functions_t){.write = raise_alarm});
    EXPECT(stderr && !setvbuf(stderr, NULL, _IONBF, 0));
    EXPECT(dup2(open("/dev/null", O_WRONLY), STDERR_FILENO) == STDERR_FILENO);
    malloc_stats();
    raise(SIGALRM);
}

static void raw_transfers(void)
{
    char bytes[2] = {'a', 'b'};
    struct mmsghdr message = {.msg_hdr = {.msg_iov = &(struct iovec){bytes, 1}, .msg_iovlen = 1}};
    EXPECT(syscall(SYS_write, near, "x", 1) == 1);
    EXPECT(syscall(SYS_sendmmsg, near, &message, 1, 0) == 1);
    EXPECT(syscall(SYS_recvmmsg, far, &message, 1, 0, NULL) == 1 && bytes[0] == 'x');
    EXPECT(syscall(SYS_read, far, bytes, 2) == 1 && bytes[0] == 'a');
    EXPECT(!syscall(SYS_shutdown, near, SHUT_WR));
    expect_ended();
}

static void a_raw_close(void)
{
    EXPECT(!syscall(SYS_close, near));
    expect_ended();
}

static void closing_from_a_number(void)
{
    EXPECT(dup2(near, 50) == 50 && !close(near));
    closefrom(50);
    expect_ended();
}

#define CASE(name)  \
    {               \
#name, name \
    }

int main(int count, char **words)
{
    static const struct {
        const char *name;
        void (*play)(void);
    } cases[] = {
        CASE(every_wait_is_interrupted),
        CASE(a_read_restarts),
        CASE(handlers_use_a_busy_socket),
        CASE(a_handler_jumps_out_of_a_read),
        CASE(a_mask_lets_a_pending_signal_in),
        CASE(threads_are_cancelled),
        CASE(children_leave_the_parent_alone),
        CASE(stdio_streams),
        CASE(a_stream_is_reopened),
        CASE(exit_while_a_thread_reads_a_stream),
        CASE(a_stream_is_opened_before_connecting),
        CASE(standard_streams_on_sockets),
        CASE(the_last_thread_ends_the_process),
        CASE(a_handler_exits_while_the_heap_is_locked),
        CASE(raw_transfers),
        CASE(a_raw_close),
        CASE(closing_from_a_number),
    };
    for (size_t i = 0; count == 3 && i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(words[1], cases[i].name) == 0) {
            connect_ends(words[2]);
            cases[i].play();
            return 0;
        }
    }
    return 2;
}
