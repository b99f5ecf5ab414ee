/* Defers the program's signal handlers while their thread is inside, and catches fatal signals. */
#ifndef PRELOAD_THREAD_SIGNALS_H
#define PRELOAD_THREAD_SIGNALS_H

#include <signal.h>
#include <stdbool.h>

/* Inside: uses `mask`, which may be NULL, until the thread leaves. Only the first call counts. */
void signals_use_mask(const sigset_t *mask);

/* The last step of leaving: marks the thread as outside, and runs the deferred handlers. */
void signals_resume(void);

/*
 * Sets what runs, outside, before SIGTERM or a similar signal ends the program by its default
 * action. That signal is neither caught nor blocked meanwhile.
 */
void signals_set_fatal_hook(void (*hook)(int number));

/* Starts or stops catching those signals for the hook. */
void signals_catch_fatal(bool catches);

#endif
