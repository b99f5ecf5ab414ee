/* local_traffic SEED WAY WAY calm|disturbed: see traffic.h. Prints the bytes that it moved. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "traffic.h"

#define PERIOD 65521 /* of the bytes; a prime */
#define CALL_MAX (700 * 1024)
#define PHASE_SIZE (UINT64_C(2) << 20)
#define TOTAL (6 * PHASE_SIZE)
#define DIALOGUE_SIZE 600 /* at the start of each phase, one byte at a time */

struct end ends[END_COUNT];

static uint8_t pattern[PERIOD + CALL_MAX];
static int pattern_file;
static bool is_disturbed;

void fail(const char *what)
{
    fprintf(stderr, "%s: %s\n", what, strerror(errno));
    abort();
}

static uint64_t random_below(uint64_t *state, uint64_t limit)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (*state >> 24) % limit;
}

/* It never falls, and two ends cannot both be at theirs. */
static uint64_t write_limit(const struct end *end)
{
    const uint64_t received = end->received;
    const uint64_t phase = received / PHASE_SIZE;
    const uint64_t lead = received % PHASE_SIZE < DIALOGUE_SIZE ? 1
                          : phase % 2                           ? PHASE_SIZE
                                                                : 30000;
    const uint64_t limit =
        received + lead < (phase + 1) * PHASE_SIZE ? received + lead : (phase + 1) * PHASE_SIZE;
    return limit < TOTAL ? limit : TOTAL;
}

bool end_may_write(const struct end *end)
{
    return end->sent < write_limit(end);
}

bool end_has_read_all(const struct end *end)
{
    return end->received == TOTAL;
}

bool end_has_written_all(const struct end *end)
{
    return end->sent == TOTAL;
}

bool all_are_done(void)
{
    for (int i = 0; i < END_COUNT; i++) {
        if (!end_has_read_all(&ends[i]) || !end_has_written_all(&ends[i]))
            return false;
    }
    return true;
}

/* Now and then it pauses for longer than a ring waits for its reader or its writer. */
static size_t choose_size(const struct end *end, uint64_t *random, uint64_t most)
{
    const size_t size = 1 + random_below(random, CALL_MAX >> random_below(random, 12));
    if (random_below(random, end->received % PHASE_SIZE < DIALOGUE_SIZE ? 5000 : 300) == 0)
        usleep(25000);
    return size < most ? size : most;
}

static bool is_retried(ssize_t result, const char *what)
{
    if (result == 0 || (result < 0 && errno != EAGAIN))
        fail(what);
    return result < 0;
}

bool end_read(struct end *end)
{
    static _Thread_local uint8_t buffer[CALL_MAX];
    uint64_t *random = &end->random[0];
    const size_t size = choose_size(end, random, TOTAL - end->received);
    const size_t part = random_below(random, size);
    const struct iovec pieces[] = {{buffer, part}, {NULL, 0}, {buffer + part, size - part}};
    const uint64_t how = random_below(random, 5);
    int queued = 0;
    if (how == 0 && !is_disturbed && ioctl(end->fd, FIONREAD, &queued) < 0)
        fail("FIONREAD");
    const ssize_t got = how == 1   ? readv(end->fd, pieces, 3)
                        : how == 2 ? recv(end->fd, buffer, size, MSG_PEEK)
                                   : read(end->fd, buffer, size);
    if (got < (ssize_t)(size < (size_t)queued ? size : (size_t)queued) && queued)
        fail("less than FIONREAD said");
    if (is_retried(got, "read"))
        return false;
    if (memcmp(buffer, pattern + end->received % PERIOD, (size_t)got) != 0)
        fail("wrong bytes");
    if (how != 2)
        end->received += (size_t)got;
    return how == 2 || (size_t)got == size;
}

bool end_write(struct end *end)
{
    uint64_t *random = &end->random[1];
    const size_t size = choose_size(end, random, write_limit(end) - end->sent);
    const size_t part = random_below(random, size);
    off_t offset = (off_t)(end->sent % PERIOD);
    uint8_t *data = pattern + offset;
    const struct iovec pieces[] = {{data, part}, {data + part, size - part}};
    const uint64_t how = random_below(random, 4);
    const ssize_t sent = how == 0   ? writev(end->fd, pieces, 2)
                         : how == 1 ? sendfile(end->fd, pattern_file, &offset, size)
                                    : write(end->fd, data, size);
    if (is_retried(sent, "write"))
        return false;
    end->sent += (size_t)sent;
    return true;
}

static void on_alarm(int number)
{
    (void)number;
}

/* Each of these takes the connections back to the kernel for a while, at any point of a call. */
static void *disturb(void *seed)
{
    uint64_t random = *(uint64_t *)seed;
    while (!all_are_done()) {
        usleep((useconds_t)random_below(&random, 40000));
        const pid_t child = random_below(&random, 2) ? fork() : -1;
        if (child == 0)
            _exit(0);
        if (child > 0)
            waitpid(child, NULL, 0);
        else
            close(dup(ends[random_below(&random, END_COUNT)].fd));
    }
    return NULL;
}

static void run(const char *way, uint64_t seed)
{
    pthread_t disturber = 0;
    for (int i = 0; i < END_COUNT; i++) {
        ends[i].random[0] = random_below(&seed, UINT32_MAX);
        ends[i].random[1] = random_below(&seed, UINT32_MAX);
        setsockopt(ends[i].fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    }
    if (is_disturbed) {
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART},
                  NULL);
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 3000}, {0, 3000}}, NULL);
        pthread_create(&disturber, NULL, disturb, &seed);
    }
    drive(way);
    if (is_disturbed)
        pthread_join(disturber, NULL);
}

int main(int count, char **words)
{
    if (count != 5)
        return 2;
    is_disturbed = strcmp(words[4], "disturbed") == 0;
    uint64_t seed = strtoull(words[1], NULL, 10);
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = i < PERIOD ? (uint8_t)random_below(&seed, 256) : pattern[i - PERIOD];
    pattern_file = memfd_create("pattern", 0);
    struct sockaddr_in name = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *address = (struct sockaddr *)&name;
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (write(pattern_file, pattern, sizeof pattern) < 0 || bind(listener, address, sizeof name) ||
        listen(listener, END_COUNT) || getsockname(listener, address, &(socklen_t){sizeof name}))
        fail("setting up");

    const pid_t client = fork();
    for (int i = 0; i < END_COUNT; i++) {
        ends[i].fd = client ? accept(listener, NULL, NULL) : socket(AF_INET, SOCK_STREAM, 0);
        if (ends[i].fd < 0 || (!client && connect(ends[i].fd, address, sizeof name) < 0))
            fail("connecting");
    }
    run(words[client ? 2 : 3], seed + !client);
    int status = 0;
    if (client && (waitpid(client, &status, 0) < 0 || status))
        fail("the client");
    if (client)
        printf("%llu\n", (unsigned long long)TOTAL * 2 * END_COUNT);
    return 0;
}
