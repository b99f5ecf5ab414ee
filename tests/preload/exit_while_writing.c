/*
 * exit_while_writing HOW ADDRESS PORT: writes to a peer that does not read, prints how much, and
 * ends in one of the ways that Python cannot. Byte N of the stream is N % 251.
 */
#include <aio.h>
#include <arpa/inet.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PERIOD 251
#define SIZE ((size_t)PERIOD << 16)

static int end;
static unsigned char *data;

static void check(int condition, const char *what)
{
    if (!condition) {
        perror(what);
        abort();
    }
}

static void print_written(size_t count)
{
    printf("%zu written\n", count);
    fflush(stdout);
}

static void *fill(void *unused)
{
    size_t total = 0;
    for (ssize_t sent; (sent = send(end, data + total % PERIOD, SIZE - PERIOD, 0)) > 0;)
        total += (size_t)sent;
    print_written(total);
    return unused;
}

static void post_all(void)
{
    static struct aiocb blocks[4];
    const size_t part = SIZE / 4;
    check(madvise(data, SIZE, MADV_DONTFORK) == 0, "madvise");
    for (size_t i = 0; i < 4; i++) {
        blocks[i] =
            (struct aiocb){.aio_fildes = end, .aio_buf = data + i * part, .aio_nbytes = part};
        check(aio_write(&blocks[i]) == 0, "aio_write");
    }
    print_written(SIZE);
}

static void *churn(void *unused)
{
    for (;;) {
        void *volatile memory = malloc(70000);
        free(memory);
    }
    return unused;
}

static void *receive(void *unused)
{
    char room[4096];
    while (recv(end, room, sizeof room, 0) > 0)
        continue;
    return unused;
}

static void start(void *(*run)(void *))
{
    pthread_t thread;
    check(pthread_create(&thread, NULL, run, NULL) == 0, "pthread_create");
}

static void end_in_handler(int number)
{
    (void)number;
    _exit(0);
}

static void print_handler(void)
{
    puts("handler");
    fflush(stdout);
}

int main(int count, char **words)
{
    check(count == 4, "usage");
    struct sockaddr_in peer = {.sin_family = AF_INET,
                               .sin_port = htons((uint16_t)strtol(words[3], NULL, 10))};
    inet_pton(AF_INET, words[2], &peer.sin_addr);
    end = socket(AF_INET, SOCK_STREAM, 0);
    check(connect(end, (struct sockaddr *)&peer, sizeof peer) == 0, "connect");
    setsockopt(end, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_usec = 50000},
               sizeof(struct timeval));
    data = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t i = 0; i < SIZE; i++)
        data[i] = (unsigned char)(i % PERIOD);
    pthread_atfork(print_handler, print_handler, print_handler);

    const char *how = words[1];
    if (strncmp(how, "aio", 3) == 0) {
        post_all();
        return strcmp(how, "aio-close") == 0 ? close(end) : 0;
    }
    if (strcmp(how, "last-thread") == 0) {
        start(fill);
        pthread_exit(NULL);
    }
    fill(NULL);
    start(receive);
    start(churn);
    usleep(20000);
    if (strcmp(how, "handler") == 0) {
        signal(SIGALRM, end_in_handler);
        ualarm(5000, 0);
        churn(NULL);
    }
    return 0;
}
