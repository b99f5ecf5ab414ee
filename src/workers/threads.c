#include "workers/threads.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>

#include "os/clock.h"

#define STACK_SIZE MIB
#define AT_ONCE 1 /* as a deadline */

static _Thread_local const struct sheaf_loop *own_loop; /* NULL on the main thread */
static _Thread_local unsigned lock_depth;

bool workers_may_use(const struct sheaf_loop *subloop)
{
    return !own_loop || subloop->runner == own_loop;
}

/* ---- The main loop's lock ---- */

/* It is held for a few microseconds, which is less than a sleep and a wake-up take. */
static void acquire(struct loop_lock *lock)
{
    struct threads *threads = CONTAINER_OF(lock, struct threads, loop_lock);
    if (lock_depth++)
        return;
    for (unsigned tries = 0; pthread_mutex_trylock(&threads->loop_mutex); tries++) {
        if (tries == SPIN_LOCK_TRIES) {
            pthread_mutex_lock(&threads->loop_mutex);
            break;
        }
        spin_pause();
    }
    threads->loop->now = sheaf_now(); /* it stands still while the main thread sleeps */
}

/* The holder may have armed a timer or deferred work. */
static void release(struct loop_lock *lock)
{
    struct threads *threads = CONTAINER_OF(lock, struct threads, loop_lock);
    struct sheaf_loop *loop = threads->loop;
    if (--lock_depth)
        return;
    poller_wake_by(loop->poller, list_is_empty(&loop->deferred) ? loop->timers.next : AT_ONCE);
    pthread_mutex_unlock(&threads->loop_mutex);
}

/* ---- A worker ---- */

static void wake_main_thread(struct threads *threads)
{
    acquire(&threads->loop_lock);
    poller_wake_by(threads->loop->poller, AT_ONCE);
    release(&threads->loop_lock);
}

static void run_until_paused(struct worker *worker, uint64_t *next_sync)
{
    struct threads *threads = worker->threads;
    for (bool has_worked = true;;) {
        const int work = sheaf_loop_run(worker->loop, has_worked ? MAX(*next_sync, 1) : NEVER);
        if (work < 0 && work != -EINTR) {
            worker->error = work;
            wake_main_thread(threads);
            return;
        }
        has_worked |= work > 0;
        if (loop_now(worker->loop) >= *next_sync) {
            if (threads->calls)
                threads->calls->sync(worker->state);
            *next_sync = loop_now(worker->loop) + WORKER_SYNC_INTERVAL;
            has_worked = work > 0;
        }
        if (threads->must_pause)
            return;
        if (work > 0 && threads->must_report_work &&
            atomic_exchange(&threads->must_report_work, false))
            wake_main_thread(threads);
    }
}

static void *serve(void *context)
{
    struct worker *worker = context;
    struct threads *threads = worker->threads;
    uint64_t next_sync = 0;
    own_loop = worker->loop;
    pthread_setname_np(pthread_self(), "sheaf-worker");
    pthread_mutex_lock(&threads->mutex);
    while (!worker->must_end) {
        if (worker->resumes == threads->resumes) {
            pthread_cond_wait(&threads->resumed, &threads->mutex);
            continue;
        }
        worker->resumes = threads->resumes;
        pthread_mutex_unlock(&threads->mutex);
        run_until_paused(worker, &next_sync);
        pthread_mutex_lock(&threads->mutex);
        if (--threads->running == 0)
            pthread_cond_signal(&threads->paused);
    }
    pthread_mutex_unlock(&threads->mutex);
    return NULL;
}

/* ---- The main thread ---- */

void threads_init(struct threads *threads, struct sheaf_loop *loop)
{
    *threads = (struct threads){.loop = loop, .loop_lock = {acquire, release}};
    pthread_mutex_init(&threads->loop_mutex, NULL);
    pthread_mutex_init(&threads->mutex, NULL);
    pthread_cond_init(&threads->resumed, NULL);
    pthread_cond_init(&threads->paused, NULL);
}

void threads_destroy(struct threads *threads)
{
    while (threads->count)
        threads_remove(threads);
    pthread_cond_destroy(&threads->paused);
    pthread_cond_destroy(&threads->resumed);
    pthread_mutex_destroy(&threads->mutex);
    pthread_mutex_destroy(&threads->loop_mutex);
}

bool thread_start(pthread_t *thread, void *(*function)(void *context), void *context)
{
    static const int faults[] = {SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    sigset_t blocked;
    sigset_t before;
    pthread_attr_t attributes;
    sigfillset(&blocked);
    for (size_t i = 0; i < ARRAY_LENGTH(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    const int error = pthread_create(thread, &attributes, function, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return !error;
}

static void free_worker(struct worker *worker)
{
    if (worker->state)
        worker->threads->calls->end(worker->state);
    sheaf_loop_free(worker->loop);
    free(worker);
}

bool threads_add(struct threads *threads)
{
    struct worker *worker = malloc(sizeof *worker);
    if (!worker)
        return false;
    *worker = (struct worker){.threads = threads, .resumes = threads->resumes};
    if (sheaf_loop_new(&worker->loop) < 0 ||
        sheaf_wakeup_new(worker->loop, NULL, NULL, &worker->wakeup) < 0 ||
        (threads->calls &&
         !(worker->state = threads->calls->start(threads->context, worker->loop))) ||
        !thread_start(&worker->thread, serve, worker)) {
        free_worker(worker);
        return false;
    }
    threads->workers[threads->count++] = worker;
    return true;
}

void threads_remove(struct threads *threads)
{
    struct worker *worker = threads->workers[--threads->count];
    pthread_mutex_lock(&threads->mutex);
    worker->must_end = true;
    pthread_mutex_unlock(&threads->mutex);
    pthread_cond_broadcast(&threads->resumed);
    pthread_join(worker->thread, NULL);
    free_worker(worker);
}

static void resume(struct threads *threads)
{
    threads->loop->lock = &threads->loop_lock;
    threads->must_pause = false;
    pthread_mutex_lock(&threads->mutex);
    threads->resumes++;
    threads->running = threads->count;
    pthread_mutex_unlock(&threads->mutex);
    pthread_cond_broadcast(&threads->resumed);
}

static void pause_all(struct threads *threads)
{
    threads->must_pause = true;
    for (unsigned i = 0; i < threads->count; i++)
        sheaf_wakeup_send(threads->workers[i]->wakeup);
    pthread_mutex_lock(&threads->mutex);
    while (threads->running)
        pthread_cond_wait(&threads->paused, &threads->mutex);
    pthread_mutex_unlock(&threads->mutex);
    threads->loop->lock = NULL;
}

int threads_run(struct threads *threads, uint64_t deadline)
{
    struct pollfd main_loop = {.fd = sheaf_loop_fd(threads->loop), .events = POLLIN};
    const bool may_sleep = loop_arm_descriptor(threads->loop);
    poller_wake_by(threads->loop->poller, deadline);
    resume(threads);
    int result = may_sleep && poll(&main_loop, 1, -1) < 0 ? -errno : 0;
    pause_all(threads);
    for (unsigned i = 0; i < threads->count; i++)
        result = threads->workers[i]->error ? threads->workers[i]->error : result;
    return result;
}

uint64_t threads_busy_time(const struct threads *threads, unsigned number)
{
    const struct worker *worker = number ? threads->workers[number - 1] : NULL;
    clockid_t clock = CLOCK_THREAD_CPUTIME_ID;
    struct timespec time = {0};
    if (worker)
        pthread_getcpuclockid(worker->thread, &clock);
    clock_gettime(clock, &time);
    return nanoseconds_of(time) - (worker ? worker->loop : threads->loop)->spin_time;
}
