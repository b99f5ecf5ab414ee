/*
 * The thread that drives the stack while the program does not. It never spins.
 *
 * While the program drives, the thread naps, and between naps reads one counter. If that has stood
 * still, either a thread of the program sleeps inside and looks out, and ours parks until that one
 * leaves; or the program is busy elsewhere, and ours looks out until the program drives again.
 */
#include "preload/thread/background.h"

#include <sheaf/host.h>

#include "base/util.h"
#include "preload/fd/call.h"
#include "preload/quiet_thread.h"
#include "preload/sleep.h"
#include "preload/thread/drive.h"
#include "preload/thread/sleep.h"

/* Naps grow from the least to the most while the program keeps driving. */
#define NAP_LEAST MILLISECOND
#define NAP_MOST (4 * MILLISECOND)
#define HURRIED_NAP_LEAST (100 * MICROSECOND)
#define HURRIED_NAP_MOST MILLISECOND

static _Atomic uint32_t parked;
static atomic_int requests;

void background_count_requests(int change)
{
    atomic_store_explicit(&requests, requests + change, memory_order_relaxed);
}

static void nap_while_driven(void)
{
    uint64_t nap = requests ? HURRIED_NAP_LEAST : NAP_LEAST;
    for (;;) {
        const unsigned before = drive_count();
        futex_wait(&parked, 0, sheaf_now() + nap);
        if (drive_count() == before)
            return;
        nap = MIN(2 * nap, requests ? HURRIED_NAP_MOST : NAP_MOST);
    }
}

static void stand_in(void)
{
    const unsigned before = drive_count();
    do {
        if (!drive_stack())
            sleepers_doze(&(struct doze){.deadline = NEVER});
    } while (drive_count() == before && !lock_is_wanted());
}

static void *run(void *unused)
{
    drive_uncounted();
    pthread_setname_np(pthread_self(), "sheaf");
    for (;;) {
        nap_while_driven();
        preload_enter();
        if (sleepers_exist())
            parked = 1;
        else
            stand_in();
        preload_leave();
        while (parked)
            futex_wait(&parked, 1, NEVER);
    }
    return unused;
}

int background_start(void)
{
    return start_quiet_thread(NULL, run, NULL);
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
