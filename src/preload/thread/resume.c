#include "preload/thread/resume.h"

#include <sched.h>
#include <setjmp.h>
#include <stdalign.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "os/repeatable.h"
#include "preload/thread/entry.h"

/* Saving the registers costs under a twentieth of a copy that is this long. */
#define COPY_LENGTH_MIN (8 * KIB)
#define STACK_SIZE (32 * KIB)
#define SECONDS_MAX 1

static jmp_buf registers;
static volatile bool is_in_step;
/* In epoll_wait(): not 0 once the kernel has reported an event, which it would not report again. */
static const struct epoll_event *volatile first_event;

/* Evaluates `call` as a step, and returns its result. The function must change no argument. */
#define RETURN_STEP(call)                          \
    do {                                           \
        if (!preload_is_inside())                  \
            return (call);                         \
        (void)_setjmp(registers);                  \
        is_in_step = true;                         \
        atomic_signal_fence(memory_order_seq_cst); \
        const __typeof__(call) result_ = (call);   \
        atomic_signal_fence(memory_order_seq_cst); \
        is_in_step = false;                        \
        atomic_signal_fence(memory_order_seq_cst); \
        return result_;                            \
    } while (0)

/* ---- The steps ---- */

static int run_step(void (*step)(void *context), void *context)
{
    RETURN_STEP((step(context), 0));
}

void resume_run_step(void (*step)(void *context), void *context)
{
    run_step(step, context);
}

void *__real_memmove(void *to, const void *from, size_t length);
void *__wrap_memmove(void *to, const void *from, size_t length);

__attribute__((noinline)) static void *copy(void *to, const void *from, size_t length)
{
    RETURN_STEP(__real_memmove(to, from, length));
}

/* The stack copies payload with this. A copy that overwrites its source cannot be repeated. */
__attribute__((used)) void *__wrap_memmove(void *to, const void *from, size_t length)
{
    const uintptr_t distance = (uintptr_t)to - (uintptr_t)from;
    if (length < COPY_LENGTH_MIN || distance < length || -distance < length)
        return __real_memmove(to, from, length);
    return copy(to, from, length);
}

ssize_t repeatable_readv(int fd, const struct iovec *vector, int count)
{
    RETURN_STEP(REAL(readv)(fd, vector, count));
}

ssize_t repeatable_writev(int fd, const struct iovec *vector, int count)
{
    RETURN_STEP(REAL(writev)(fd, vector, count));
}

ssize_t repeatable_read_now(int fd, const struct iovec *into)
{
    RETURN_STEP(REAL(syscall)(SYS_preadv2, READ_NOW_ARGUMENTS(fd, into)));
}

int repeatable_set_timer(int fd, const struct itimerspec *setting)
{
    RETURN_STEP(timerfd_settime(fd, TFD_TIMER_ABSTIME, setting, NULL));
}

static int wait_for_events(int fd, struct epoll_event *events, int room, int timeout)
{
    RETURN_STEP(REAL(epoll_wait)(fd, events, room, timeout));
}

int repeatable_epoll_wait(int fd, struct epoll_event *events, int room, int timeout)
{
    events->events = 0;
    first_event = events;
    const int count = wait_for_events(fd, events, room, timeout);
    first_event = NULL;
    return count;
}

/* ---- Resuming ---- */

bool resume_is_possible(void)
{
    return is_in_step && !(first_event && first_event->events);
}

static void give_up(int number)
{
    (void)number;
    REAL(syscall)(SYS_exit_group, EXIT_FAILURE);
}

/* The step may be what killed the thread, as when the program passed a bad pointer. */
static int jump(void *unused)
{
    (void)unused;
    static const int failures[] = {SIGSEGV, SIGBUS, SIGALRM};
    sigset_t mask;
    sigfillset(&mask);
    for (size_t i = 0; i < ARRAY_LENGTH(failures); i++) {
        REAL(sigaction)(failures[i], &(struct sigaction){.sa_handler = give_up}, NULL);
        sigdelset(&mask, failures[i]);
    }
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    alarm(SECONDS_MAX);
    _longjmp(registers, 1);
}

bool resume_dead_thread(void)
{
    static alignas(max_align_t) uint8_t stack[STACK_SIZE];
    int status = EXIT_FAILURE;
    this_thread = (struct thread){.inside = true};
    lock_set_final(true);
    const pid_t child = clone(jump, stack + STACK_SIZE, CLONE_VM | CLONE_VFORK | CLONE_FILES, NULL);
    lock_set_final(false);
    is_in_step = false;
    return child > 0 && waitpid(child, &status, (int)__WCLONE) == child && status == 0;
}
