/*
 * While the program drives the stack, this thread only wakes now and then to read one counter,
 * without the lock. If the counter has not moved, there are two cases. If a thread of the program
 * sleeps inside, that one watches the loop, and this one parks until it leaves. Otherwise the
 * program is busy elsewhere, and this one drives until the program does so again. It never
 * busy-polls.
 */
#include "preload/thread/background.h"

#include "base/util.h"
#include "preload/thread/drive.h"
#include "preload/thread/entry.h"
#include "preload/thread/lock.h"
#include "preload/thread/sleep.h"

/* The interval between two checks doubles while the program keeps driving. */
#define CHECK_INTERVAL_MIN MILLISECOND
#define CHECK_INTERVAL_MAX (4 * MILLISECOND)
#define AIO_CHECK_INTERVAL_MIN (100 * MICROSECOND)
#define AIO_CHECK_INTERVAL_MAX MILLISECOND

static _Atomic uint32_t parked;
static atomic_int requests;

void background_count_requests(int change)
{
    atomic_store_explicit(&requests, requests + change, memory_order_relaxed);
}

static void wait_while_program_drives(void)
{
    uint64_t interval = requests ? AIO_CHECK_INTERVAL_MIN : CHECK_INTERVAL_MIN;
    for (;;) {
        const unsigned before = drive_count();
        futex_wait(&parked, 0, interval);
        if (drive_count() == before)
            return;
        interval = MIN(2 * interval, requests ? AIO_CHECK_INTERVAL_MAX : CHECK_INTERVAL_MAX);
    }
}

static void drive_until_program_does(void)
{
    const unsigned before = drive_count();
    do {
        if (!drive_stack())
            sleep_once(&(struct sleep){.deadline = NEVER});
    } while (drive_count() == before && !lock_is_wanted());
}

static void *run(void *unused)
{
    drive_stop_counting();
    pthread_setname_np(pthread_self(), "sheaf");
    for (;;) {
        wait_while_program_drives();
        preload_enter();
        if (sleepers_exist())
            parked = 1;
        else
            drive_until_program_does();
        preload_leave();
        while (parked)
            futex_wait(&parked, 1, NEVER);
    }
    return unused;
}

int background_start(void)
{
    return thread_start(NULL, run, NULL);
}

void background_unpark(void)
{
    if (!atomic_load_explicit(&parked, memory_order_relaxed))
        return;
    parked = 0;
    futex_wake(&parked);
}

void background_after_fork(void)
{
    parked = 0;
    requests = 0;
}
