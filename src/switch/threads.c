#include "switch/threads.h"

#include <errno.h>
#include <poll.h>

#include "event/loop.h"

/* How often the main thread asks whether the loop has work. */
#define LOOP_CHECK_INTERVAL (50 * MICROSECOND)

/* A worker that has had no work for this long ends the phase, so that the switch can sleep. */
#define IDLE_TIME_MAX (200 * MICROSECOND)

/* A phase with less work than this has not paid for its start and its end. */
#define PHASE_TIME_MIN (100 * MICROSECOND)
#define SERIAL_TIME_MAX (4 * MILLISECOND)

/* ---- The stack's allocator, which workers need only until their caches are filled ---- */

static void *allocate(void *context, size_t size)
{
    struct switch_threads *threads = context;
    const struct allocator *allocator = &stack_memory(threads->stack)->allocator;
    pthread_mutex_lock(&threads->allocator_lock);
    void *memory = allocator->allocate(allocator->context, size);
    pthread_mutex_unlock(&threads->allocator_lock);
    return memory;
}

static void release(void *context, void *memory, size_t size)
{
    struct switch_threads *threads = context;
    const struct allocator *allocator = &stack_memory(threads->stack)->allocator;
    pthread_mutex_lock(&threads->allocator_lock);
    allocator->release(allocator->context, memory, size);
    pthread_mutex_unlock(&threads->allocator_lock);
}

/* ---- A parallel phase ---- */

/* The other side is as a rule just a poll away. */
static void wait_for(sem_t *semaphore)
{
    for (const uint64_t end = sheaf_now() + SPIN_TIME; sheaf_now() < end; spin_pause()) {
        if (sem_trywait(semaphore) == 0)
            return;
    }
    while (sem_wait(semaphore) < 0 && errno == EINTR)
        continue;
}

static bool loop_has_work(const struct sheaf_loop *loop)
{
    return poll(&(struct pollfd){.fd = sheaf_loop_fd(loop), .events = POLLIN}, 1, 0) != 0;
}

/* Polls until the phase ends. Only the main thread has a deadline, and watches the loop. */
static void forward(struct switch_threads *threads, struct switch_worker *worker, uint64_t deadline)
{
    uint64_t now = sheaf_now();
    uint64_t worked_at = now;
    uint64_t next_check = deadline == NEVER ? NEVER : now + LOOP_CHECK_INTERVAL;
    uint64_t spin_time = 0;
    while (!atomic_load_explicit(&threads->must_stop, memory_order_relaxed)) {
        const uint64_t before = now;
        const int result = switch_worker_poll(worker, now);
        now = sheaf_now();
        if (result > 0)
            worked_at = now;
        else
            spin_time += now - before;
        if (result < 0 || now >= MIN(deadline, worked_at + IDLE_TIME_MAX) ||
            (now >= next_check && loop_has_work(threads->loop)))
            atomic_store_explicit(&threads->must_stop, true, memory_order_relaxed);
        if (now >= next_check)
            next_check = now + LOOP_CHECK_INTERVAL;
    }
    atomic_fetch_add_explicit(&threads->spin_time, spin_time, memory_order_relaxed);
}

static void *run_thread(void *context)
{
    struct switch_thread *thread = context;
    pthread_setname_np(pthread_self(), "sheaf-worker");
    for (wait_for(&thread->start); !thread->must_exit; wait_for(&thread->start)) {
        forward(thread->all, thread->worker, NEVER);
        sem_post(&thread->done);
    }
    return NULL;
}

static void run_phase(struct switch_threads *threads, uint64_t deadline)
{
    atomic_store_explicit(&threads->must_stop, false, memory_order_relaxed);
    for (unsigned i = 1; i < threads->count; i++)
        sem_post(&threads->threads[i].start);
    forward(threads, threads->workers[0], deadline);
    /* A thread that has not even woken yet is not waited for. */
    for (unsigned i = 1; i < threads->count; i++) {
        if (sem_trywait(&threads->threads[i].start) < 0)
            wait_for(&threads->threads[i].done);
    }
}

bool switch_threads_run(struct switch_threads *threads, uint64_t deadline)
{
    const uint64_t start = loop_now(threads->loop);
    const uint64_t spin_time = threads->spin_time;
    if (threads->count == 0 || start < threads->serial_until ||
        !stack_lend_ports(threads->stack, threads->workers, threads->count))
        return false;
    const uint64_t due = sheaf_loop_prepare(threads->loop);
    if (due > start)
        run_phase(threads, MIN(due, deadline));
    stack_take_back_ports(threads->stack, threads->workers, threads->count);

    const uint64_t end = loop_now(threads->loop);
    const uint64_t spun = (threads->spin_time - spin_time) / threads->count;
    if (end - start >= PHASE_TIME_MIN + 2 * MIN(spun, IDLE_TIME_MAX))
        threads->serial_time = 0;
    else
        threads->serial_time = MIN(2 * threads->serial_time + MICROSECOND, SERIAL_TIME_MAX);
    threads->serial_until = end + threads->serial_time;
    return true;
}

/* ---- Starting and ending ---- */

void switch_threads_init(struct switch_threads *threads, struct sheaf_loop *loop,
                         struct sheaf_stack *stack)
{
    *threads = (struct switch_threads){
        .loop = loop, .stack = stack, .allocator_lock = PTHREAD_MUTEX_INITIALIZER};
}

static void remove_last(struct switch_threads *threads, bool is_started)
{
    struct switch_thread *thread = &threads->threads[--threads->count];
    if (is_started) {
        thread->must_exit = true;
        sem_post(&thread->start);
        pthread_join(thread->thread, NULL);
    }
    sem_destroy(&thread->start);
    sem_destroy(&thread->done);
    switch_worker_free(thread->worker);
}

static bool add(struct switch_threads *threads)
{
    const struct allocator allocator = {allocate, release, threads};
    struct switch_worker *worker = switch_worker_new(threads->stack, &allocator);
    if (!worker)
        return false;
    struct switch_thread *thread = &threads->threads[threads->count];
    *thread = (struct switch_thread){.all = threads, .worker = worker};
    sem_init(&thread->start, 0, 0);
    sem_init(&thread->done, 0, 0);
    threads->workers[threads->count++] = worker;
    if (threads->count == 1 || thread_start(&thread->thread, run_thread, thread))
        return true;
    remove_last(threads, false);
    return false;
}

void switch_threads_set_count(struct switch_threads *threads, unsigned count)
{
    while (count > 1 && threads->count < count && add(threads))
        continue;
    while (threads->count > count || threads->count == 1)
        remove_last(threads, threads->count > 1);
}
