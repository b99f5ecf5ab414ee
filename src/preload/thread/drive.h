/*
 * Decides which thread drives the process's stack, that is, runs the rounds of its event loop. A
 * thread that is inside drives by itself. While threads sleep inside, one or two of them are
 * watchers, which also wake for the loop's links and timers. Otherwise a background thread takes
 * over.
 *
 * Handlers and completions run in those rounds, and must not drive in turn. Each call needs the
 * lock, and the drive_ calls do nothing while the links are not open.
 */
#ifndef PRELOAD_THREAD_DRIVE_H
#define PRELOAD_THREAD_DRIVE_H

#include <poll.h>

#include "event/loop.h"
#include "preload/thread/thread.h"

/* Both are NULL until sockets/links.h has opened the links, and again in the child of a fork. */
extern struct sheaf_loop *process_loop __attribute__((visibility("hidden")));
extern struct sheaf_stack *process_stack __attribute__((visibility("hidden")));

/*
 * Runs one round, as a rule without a system call, and returns true if it found work. A call should
 * do this before it reports EAGAIN.
 */
bool drive_stack(void);

/* The same, after a system call that polls the links and the kernel descriptors of all files. */
bool drive_with_kernel(void);

/* Runs loop_busy_poll(), and returns true if it found work. */
bool drive_busy_poll(uint64_t deadline, busy_poll_check *check, void *context);

/*
 * Runs a round at the start of poll() or epoll_wait(). While the program has much to read that is
 * still in a ring, a round would only copy that out, so most rounds are skipped.
 */
void drive_unless_backlogged(void);

/* The time of the latest round. */
static inline uint64_t drive_now(void)
{
    return process_loop ? loop_now(process_loop) : sheaf_now();
}

#define SLEEP_SPARE_FDS 2

struct sleep {
    uint64_t deadline;     /* a time of sheaf_now(), or NEVER */
    struct pollfd *kernel; /* the kernel's descriptors, with room for SLEEP_SPARE_FDS more */
    nfds_t kernel_count;
    bool expects_event;   /* watch even if another thread does: the next event is likely ours */
    bool uninterruptible; /* sleep even if a signal is deferred */
};

/*
 * Sleeps once, or not at all if the stack has work. It may end early for any reason. Returns how
 * many of the kernel's descriptors are ready, or -errno.
 */
int sleep_once(const struct sleep *sleep);

/* Before a thread leaves: makes sure that some thread will handle the stack's next event. */
void sleepers_hand_over(void);

/* thread_wake() with the lock, as a step of resume.h. */
void sleeper_wake(struct thread *thread);

struct thread *sleepers_find(pthread_t id);

/* Whether this private descriptor is one that wakes sleepers. */
bool sleepers_use(int fd);

/* If it is, it stays open and is never used again. This drops the lock while a sleeper has it. */
void sleepers_give_up(int fd);

/* Forgets the sleeping threads, which have died, and keeps anything from waking them. */
void sleepers_abandon(void);

/* Returns 0 or -errno. */
int background_start(void);

/* Returns once the background thread is gone, if there is one. It drops the lock meanwhile. */
void background_stop(void);

/* Its thread ID, or 0 if there is none. */
pid_t background_id(void);

/* Sets what each new background thread does first, as if inside. */
void background_set_start_hook(void (*hook)(void));

/* Counts pending AIO requests, by 1 or -1. With any, the background thread takes over sooner. */
void background_count_requests(int change);

/* Forgets the sleepers and the background thread, which the child of a fork does not have. */
void drive_after_fork(void);

#endif
