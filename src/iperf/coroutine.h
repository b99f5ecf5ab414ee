/* This module runs one function of the process as a coroutine, which takes turns with its caller.
 */
#ifndef IPERF_COROUTINE_H
#define IPERF_COROUTINE_H

/* Prepares `run`, which starts at the first coroutine_resume(). Returns 0 or -errno. */
int coroutine_init(void (*run)(void));

/* Runs the coroutine until it yields or returns. After it has returned, do not call this again. */
void coroutine_resume(void);

/* Called by the coroutine, it lets coroutine_resume() return. */
void coroutine_yield(void);

#endif
