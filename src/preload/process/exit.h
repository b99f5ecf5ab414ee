/*
 * Runs the drain when a program exits, calls exec(), or is ended by a signal. What the peers do not
 * take within a moment is left to a sheaf-linger process.
 */
#ifndef PRELOAD_PROCESS_EXIT_H
#define PRELOAD_PROCESS_EXIT_H

#include <stdbool.h>

/*
 * Call it outside, before exec(). If it returns true, a sheaf-linger process waits to take over,
 * and the thread stays inside until the exec() succeeds or exec_drain_cancel() is called.
 */
bool exec_drain(void);
void exec_drain_cancel(void);

#endif
