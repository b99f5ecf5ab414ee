/* A thread that reads stdin or writes stdout. */
#include "netcat/stdio_thread.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "process/descriptors.h"

#include "base/util.h"

/* Breaks the thread out of a blocking call. Nothing else uses it, and by default it is ignored. */
#define NUDGE SIGURG

#define FLUSH_AFTER_SIGNAL (500 * MILLISECOND)

struct worker {
    struct session *session;
    struct sheaf_wakeup *wakeup;
    pthread_t thread;
    bool started;
    int fd;
    struct job jobs[STDIO_JOBS]; /* the thread owns those from `finished` to `submitted` */
    size_t submitted;
    size_t collected;
    size_t done; /* of the first unfinished job */
    sem_t waiting;
    atomic_size_t finished;
    atomic_int error;
    atomic_bool stopping;
};

/* One read or write that moved something. It waits even if we inherited a non-blocking file. */
static ssize_t move(struct worker *worker, uint8_t *data, size_t length)
{
    const bool reads = worker->fd == STDIN_FILENO;
    while (!atomic_load(&worker->stopping)) {
        const ssize_t moved =
            reads ? read(worker->fd, data, length) : write(worker->fd, data, length);
        if (moved >= 0)
            return moved;
        if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = worker->fd, .events = reads ? POLLIN : POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return -errno;
    }
    return -ECANCELED;
}

static int perform(struct worker *worker, struct job *job)
{
    while (worker->done < job->length) {
        const ssize_t moved = move(worker, job->data + worker->done, job->length - worker->done);
        if (moved < 0)
            return (int)moved;
        if (worker->fd == STDIN_FILENO)
            job->length = (size_t)moved;
        worker->done += (size_t)moved;
    }
    worker->done = 0;
    return 0;
}

static void *work(void *context)
{
    struct worker *worker = context;
    for (size_t next = 0; !atomic_load(&worker->stopping);) {
        if (sem_wait(&worker->waiting) < 0)
            continue;
        struct job *job = &worker->jobs[next++ % STDIO_JOBS];
        const int error = perform(worker, job);
        const bool ended = error < 0 || (worker->fd == STDIN_FILENO && job->length == 0);
        if (error < 0 && !atomic_load(&worker->stopping))
            atomic_store(&worker->error, error);
        else if (error == 0)
            atomic_store(&worker->finished, next);
        sheaf_wakeup_send(worker->wakeup);
        if (ended)
            break;
    }
    return NULL;
}

static void on_nudge(int number)
{
    (void)number;
}

static int start(struct worker *worker)
{
    const struct sigaction nudge = {.sa_handler = on_nudge};
    sigset_t nudges;
    sigemptyset(&nudges);
    sigaddset(&nudges, NUDGE);
    pthread_sigmask(SIG_UNBLOCK, &nudges, NULL);
    int result = sheaf_wakeup_new(worker->session->loop, NULL, NULL, &worker->wakeup);
    if (result < 0)
        return result;
    if (sigaction(NUDGE, &nudge, NULL) < 0)
        return -errno;
    result = -pthread_create(&worker->thread, NULL, work, worker);
    worker->started = result == 0;
    return result;
}

struct worker *stdio_thread_new(struct session *session, int fd)
{
    struct worker *worker = calloc(1, sizeof *worker);
    int result = -ENOMEM;
    if (worker != NULL) {
        worker->session = session;
        worker->fd = fd;
        sem_init(&worker->waiting, 0, 0);
        result = start(worker);
    }
    if (result == 0)
        return worker;
    stdio_thread_free(worker);
    fail_with(&session->error, "cannot start a thread: %s; check the limits in 'ulimit -a'",
              strerror(-result));
    return NULL;
}

static void stop(struct worker *worker)
{
    atomic_store(&worker->stopping, true);
    /* A nudge that comes just before the blocking call is wasted, so repeat it. */
    while (worker->started && pthread_tryjoin_np(worker->thread, NULL) == EBUSY) {
        pthread_kill(worker->thread, NUDGE);
        nanosleep(&(struct timespec){.tv_nsec = 100 * MICROSECOND}, NULL);
    }
    worker->started = false;
}

/* It holds nothing but stdout, and the next signal ends it. */
static _Noreturn void linger(struct worker *worker)
{
    prctl(PR_SET_NAME, "sheaf-linger");
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    descriptors_keep_only(STDOUT_FILENO, STDOUT_FILENO);
    atomic_store(&worker->stopping, false);
    for (size_t next = atomic_load(&worker->finished); next != worker->submitted; next++) {
        if (perform(worker, &worker->jobs[next % STDIO_JOBS]) < 0)
            _exit(STATUS_FAILED);
    }
    _exit(STATUS_DONE);
}

void stdio_thread_flush(struct worker *worker)
{
    uint64_t deadline = NEVER;
    while (atomic_load(&worker->finished) != worker->submitted && !stdio_thread_failed(worker)) {
        if (deadline == NEVER && session_interrupted())
            deadline = sheaf_now() + FLUSH_AFTER_SIGNAL;
        if (sheaf_now() < deadline) {
            sheaf_loop_run(worker->session->loop, deadline);
            continue;
        }
        stop(worker);
        fail_with(&worker->session->error, "interrupted by a signal");
        const pid_t child = isatty(worker->fd) ? getpid() : fork();
        if (child == 0)
            linger(worker);
        if (child < 0)
            log_message("the last of what arrived is lost: cannot fork: %s", strerror(errno));
        return;
    }
}

void stdio_thread_free(struct worker *worker)
{
    if (worker == NULL)
        return;
    stop(worker);
    sheaf_wakeup_free(worker->wakeup);
    sem_destroy(&worker->waiting);
    free(worker);
}

void stdio_thread_submit(struct worker *worker, struct job job)
{
    worker->jobs[worker->submitted++ % STDIO_JOBS] = job;
    sem_post(&worker->waiting);
}

size_t stdio_thread_pending(const struct worker *worker)
{
    return worker->submitted - worker->collected;
}

bool stdio_thread_failed(const struct worker *worker)
{
    const int error = atomic_load(&worker->error);
    if (error < 0)
        fail_with(&worker->session->error, "cannot %s: %s; check what it is redirected to",
                  worker->fd == STDIN_FILENO ? "read standard input" : "write to standard output",
                  strerror(-error));
    return error < 0;
}

bool stdio_thread_collect(struct worker *worker, struct job *job)
{
    if (worker->collected != atomic_load(&worker->finished)) {
        *job = worker->jobs[worker->collected++ % STDIO_JOBS];
        return true;
    }
    stdio_thread_failed(worker);
    return false;
}
