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

#include "base/util.h"
#include "process/process.h"

/* Breaks the thread out of a blocking call. Nothing else uses it, and by default it is ignored. */
#define INTERRUPT_SIGNAL SIGURG

#define FLUSH_AFTER_SIGNAL (500 * MILLISECOND)

struct stdio_thread {
    struct session *session;
    struct sheaf_wakeup *wakeup;
    pthread_t id;
    bool started;
    int fd;
    struct stdio_job jobs[STDIO_JOBS]; /* the thread owns those from `finished` to `submitted` */
    size_t submitted;
    size_t collected;
    size_t done; /* of the first unfinished job */
    sem_t waiting;
    atomic_size_t finished;
    atomic_int error;
    atomic_bool stopping;
};

/* One read or write that moved something. It waits even if we inherited a non-blocking file. */
static ssize_t move(struct stdio_thread *thread, uint8_t *data, size_t length)
{
    const bool reads = thread->fd == STDIN_FILENO;
    while (!atomic_load(&thread->stopping)) {
        const ssize_t moved =
            reads ? read(thread->fd, data, length) : write(thread->fd, data, length);
        if (moved >= 0)
            return moved;
        if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = thread->fd, .events = reads ? POLLIN : POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return -errno;
    }
    return -ECANCELED;
}

static int perform(struct stdio_thread *thread, struct stdio_job *job)
{
    while (thread->done < job->length) {
        const ssize_t moved = move(thread, job->data + thread->done, job->length - thread->done);
        if (moved < 0)
            return (int)moved;
        if (thread->fd == STDIN_FILENO)
            job->length = (size_t)moved;
        thread->done += (size_t)moved;
    }
    thread->done = 0;
    return 0;
}

static void *work(void *context)
{
    struct stdio_thread *thread = context;
    for (size_t next = 0; !atomic_load(&thread->stopping);) {
        if (sem_wait(&thread->waiting) < 0)
            continue;
        struct stdio_job *job = &thread->jobs[next++ % STDIO_JOBS];
        const int error = perform(thread, job);
        const bool ended = error < 0 || (thread->fd == STDIN_FILENO && job->length == 0);
        if (error < 0 && !atomic_load(&thread->stopping))
            atomic_store(&thread->error, error);
        else if (error == 0)
            atomic_store(&thread->finished, next);
        sheaf_wakeup_send(thread->wakeup);
        if (ended)
            break;
    }
    return NULL;
}

static void on_interrupt(int number)
{
    (void)number;
}

static int start(struct stdio_thread *thread)
{
    const struct sigaction action = {.sa_handler = on_interrupt};
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, INTERRUPT_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
    int result = sheaf_wakeup_new(thread->session->loop, NULL, NULL, &thread->wakeup);
    if (result < 0)
        return result;
    if (sigaction(INTERRUPT_SIGNAL, &action, NULL) < 0)
        return -errno;
    result = -pthread_create(&thread->id, NULL, work, thread);
    thread->started = result == 0;
    return result;
}

struct stdio_thread *stdio_thread_new(struct session *session, int fd)
{
    struct stdio_thread *thread = session_allocate(session, sizeof *thread);
    if (thread == NULL)
        return NULL;
    thread->session = session;
    thread->fd = fd;
    sem_init(&thread->waiting, 0, 0);
    const int result = start(thread);
    if (result == 0)
        return thread;
    stdio_thread_free(thread);
    error_out_of_resources(&session->error, result, "start a thread");
    return NULL;
}

static void stop(struct stdio_thread *thread)
{
    atomic_store(&thread->stopping, true);
    /* A signal that comes just before the blocking call is wasted, so repeat it. */
    while (thread->started && pthread_tryjoin_np(thread->id, NULL) == EBUSY) {
        pthread_kill(thread->id, INTERRUPT_SIGNAL);
        nanosleep(&(struct timespec){.tv_nsec = 100 * MICROSECOND}, NULL);
    }
    thread->started = false;
}

/* Writes the remaining jobs. The child keeps only stdout, and the next signal ends it. */
static _Noreturn void finish_in_child(struct stdio_thread *thread)
{
    prctl(PR_SET_NAME, "sheaf-linger");
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    descriptors_keep_only(STDOUT_FILENO, STDOUT_FILENO);
    atomic_store(&thread->stopping, false);
    for (size_t next = atomic_load(&thread->finished); next != thread->submitted; next++) {
        if (perform(thread, &thread->jobs[next % STDIO_JOBS]) < 0)
            _exit(STATUS_FAILED);
    }
    _exit(STATUS_DONE);
}

void stdio_thread_flush(struct stdio_thread *thread)
{
    uint64_t deadline = NEVER;
    while (atomic_load(&thread->finished) != thread->submitted && !stdio_thread_failed(thread)) {
        if (deadline == NEVER && session_interrupted())
            deadline = sheaf_now() + FLUSH_AFTER_SIGNAL;
        if (sheaf_now() < deadline) {
            sheaf_loop_run(thread->session->loop, deadline);
            continue;
        }
        stop(thread);
        fail_with(&thread->session->error, "interrupted by a signal");
        const pid_t child = isatty(thread->fd) ? getpid() : fork();
        if (child == 0)
            finish_in_child(thread);
        if (child < 0)
            log_message("the last received data is lost: cannot fork: %s", strerror(errno));
        return;
    }
}

void stdio_thread_free(struct stdio_thread *thread)
{
    if (thread == NULL)
        return;
    stop(thread);
    sheaf_wakeup_free(thread->wakeup);
    sem_destroy(&thread->waiting);
    free(thread);
}

void stdio_thread_submit(struct stdio_thread *thread, struct stdio_job job)
{
    thread->jobs[thread->submitted++ % STDIO_JOBS] = job;
    sem_post(&thread->waiting);
}

size_t stdio_thread_pending(const struct stdio_thread *thread)
{
    return thread->submitted - thread->collected;
}

bool stdio_thread_failed(const struct stdio_thread *thread)
{
    const int error = atomic_load(&thread->error);
    if (error < 0)
        fail_with(&thread->session->error, "cannot %s: %s; check what it is redirected to",
                  thread->fd == STDIN_FILENO ? "read standard input" : "write to standard output",
                  strerror(-error));
    return error < 0;
}

bool stdio_thread_collect(struct stdio_thread *thread, struct stdio_job *job)
{
    if (thread->collected != atomic_load(&thread->finished)) {
        *job = thread->jobs[thread->collected++ % STDIO_JOBS];
        return true;
    }
    stdio_thread_failed(thread);
    return false;
}
