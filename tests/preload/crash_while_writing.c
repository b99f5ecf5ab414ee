/*
 * crash_while_writing HOW ADDRESS PORT: writes to a peer that does not read, prints how much, and
 * crashes. Meanwhile a second thread keeps the stack busy, unless the crash gives no notice.
 *
 * With "stream FILE" for HOW, it writes for ever and keeps the count in FILE.
 * Byte N of the stream is N % 251.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PERIOD 251
#define BLOCK ((size_t)128 << 10)

static int end;
static unsigned char data[BLOCK + PERIOD];

static void check(int condition, const char *what)
{
    if (!condition) {
        perror(what);
        exit(1);
    }
}

static void write_all(volatile uint64_t *total)
{
    for (ssize_t sent; (sent = send(end, data + *total % PERIOD, BLOCK, 0)) > 0;)
        *total += (uint64_t)sent;
}

static void *poll_for_ever(void *unused)
{
    for (char byte;;)
        recv(end, &byte, 1, MSG_DONTWAIT);
    return unused;
}

__attribute__((noinline, no_sanitize("address", "undefined"))) static void
write_through(volatile uintptr_t address)
{
    *(volatile char *)address = 1; /* NOLINT(performance-no-int-to-ptr) */
}

__attribute__((noinline)) static int
recurse(const volatile char *outer) /* NOLINT(misc-no-recursion) */
{
    const volatile char inner[512] = {*outer};
    return *outer == 'x' ? 0 : recurse(inner) + inner[1];
}

static void *overflow(void *unused)
{
    recurse("");
    return unused;
}

static void raise_again(int number)
{
    signal(number, SIG_DFL);
    raise(number);
}

static void just_return(int number)
{
    (void)number;
}

static unsigned char *guarded;

static void unguard_and_die(int number)
{
    (void)number;
    mprotect(guarded, 2 * BLOCK, PROT_READ); /* NOLINT(bugprone-signal-handler,cert-sig30-c) */
    raise(SIGKILL);
}

/* Dies in the midst of a write's copy, which can be repeated only if `recovers` is set. */
static void die_in_copy(bool recovers)
{
    const size_t lead = 2000;
    guarded = mmap(NULL, 2 * BLOCK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check(guarded != MAP_FAILED, "mmap");
    memcpy(guarded + lead, data, BLOCK);
    mprotect(guarded, 2 * BLOCK, PROT_NONE);
    if (recovers)
        signal(SIGSEGV, unguard_and_die);
    usleep(20000); /* until the background thread sleeps in the stack */
    send(end, guarded + lead, 20000, 0);
}

static void crash(const char *how)
{
    static char small_stack[16 << 10];
    pthread_t thread;
    if (!strcmp(how, "handler"))
        signal(SIGSEGV, raise_again);
    if (!strcmp(how, "one-shot"))
        sigaction(SIGSEGV,
                  &(struct sigaction){.sa_handler = just_return, .sa_flags = (int)SA_RESETHAND},
                  NULL);
    if (!strcmp(how, "small-stack"))
        sigaltstack(&(stack_t){.ss_sp = small_stack, .ss_size = sizeof small_stack}, NULL);
    if (!strcmp(how, "abort-handler"))
        signal(SIGABRT, just_return);
    if (!strncmp(how, "abort", strlen("abort")))
        abort();
    if (!strcmp(how, "overflow"))
        overflow(NULL);
    if (!strcmp(how, "thread-overflow") && pthread_create(&thread, NULL, overflow, NULL) == 0)
        pthread_join(thread, NULL);
    if (!strcmp(how, "kill"))
        kill(getpid(), SIGKILL);
    if (!strcmp(how, "trap"))
        raise(SIGTRAP);
    if (!strcmp(how, "real-time"))
        raise(SIGRTMAX);
    write_through(0x123);
}

int main(int count, char **words)
{
    check(count >= 4, "usage");
    const char *how = words[1];
    struct sockaddr_in peer = {.sin_family = AF_INET,
                               .sin_port = htons((uint16_t)strtoul(words[count - 1], NULL, 10))};
    inet_pton(AF_INET, words[count - 2], &peer.sin_addr);
    for (size_t i = 0; i < sizeof data; i++)
        data[i] = (unsigned char)(i % PERIOD);
    end = socket(AF_INET, SOCK_STREAM, 0);
    check(connect(end, (struct sockaddr *)&peer, sizeof peer) == 0, "connect");

    if (!strcmp(how, "stream")) {
        uint64_t *total =
            mmap(NULL, sizeof *total, PROT_WRITE, MAP_SHARED, open(words[2], O_RDWR), 0);
        check(total != MAP_FAILED, "mmap");
        write_all(total);
        return 1;
    }
    if (strstr(how, "-copy"))
        die_in_copy(!strcmp(how, "in-copy"));
    const struct timeval patience = {.tv_usec = 50000};
    setsockopt(end, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    uint64_t total = 0;
    write_all(&total);
    printf("%ju written\n", (uintmax_t)total);
    fflush(stdout);
    pthread_t thread;
    if (strcmp(how, "thread-overflow") != 0 && strcmp(how, "abort-handler") != 0) {
        check(pthread_create(&thread, NULL, poll_for_ever, NULL) == 0, "pthread_create");
        usleep(2000);
    }
    crash(how);
    return 1;
}
