/* Keeps the program's signal handlers from running while their thread is inside. */
#ifndef PRELOAD_THREAD_SIGNALS_H
#define PRELOAD_THREAD_SIGNALS_H

#include <signal.h>

/* Inside: uses `mask`, which may be NULL, until the thread leaves. Only the first call counts. */
void signals_borrow_mask(const sigset_t *mask);

/*
 * From now on `act` runs, outside, before SIGTERM or another signal that is no fault ends the
 * program by its default action. That signal is then neither caught nor blocked. NULL ends this.
 */
void signals_guard(void (*act)(int number));

/* The last step of leaving: marks the thread as outside, and runs the handlers that had to wait. */
void signals_resume(void);

#endif
