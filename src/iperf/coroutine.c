#include "iperf/coroutine.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <ucontext.h>

#include "base/util.h"

#define STACK_SIZE (512 * KIB)

static _Alignas(4096) char stack[STACK_SIZE];

#ifdef __GLIBC__

static ucontext_t caller;
static ucontext_t coroutine;

int coroutine_init(void (*run)(void))
{
    if (getcontext(&coroutine) < 0)
        return -errno;
    coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, run, 0);
    return 0;
}

void coroutine_resume(void)
{
    swapcontext(&caller, &coroutine);
}

void coroutine_yield(void)
{
    swapcontext(&coroutine, &caller);
}

#else /* musl has no swapcontext(). Two threads take turns instead, which is slower. */

static sem_t caller;
static sem_t coroutine;
static void (*function)(void);

static void await_turn(sem_t *turn)
{
    while (sem_wait(turn) < 0)
        continue;
}

static void *run_thread(void *unused)
{
    await_turn(&coroutine);
    function();
    sem_post(&caller);
    return unused;
}

int coroutine_init(void (*run)(void))
{
    pthread_t thread;
    pthread_attr_t attributes;
    function = run;
    sem_init(&caller, 0, 0);
    sem_init(&coroutine, 0, 0);
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, sizeof stack);
    const int result = -pthread_create(&thread, &attributes, run_thread, NULL);
    pthread_attr_destroy(&attributes);
    return result;
}

void coroutine_resume(void)
{
    sem_post(&coroutine);
    await_turn(&caller);
}

void coroutine_yield(void)
{
    sem_post(&caller);
    await_turn(&coroutine);
}

#endif
