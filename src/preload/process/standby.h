/*
 * Ends the connections of a program that dies without doing so, as after SIGKILL or a crash.
 *
 * While the stack is inside the program, a child process called sheaf-standby shares the program's
 * memory and sleeps. It has copies of the stack's descriptors and none of the program's, which
 * therefore close when the program dies. The memory lives on, and the standby then drains the stack
 * as exit() would have. If a thread died while it was changing the stack, and cannot be resumed
 * (thread/resume.h), the standby resets the connections instead.
 *
 * The standby starts with the background thread (drive.h), whose rights and thread-local storage it
 * has, and must be stopped before that thread is. Where it cannot start, the program runs without.
 */
#ifndef PRELOAD_PROCESS_STANDBY_H
#define PRELOAD_PROCESS_STANDBY_H

#include <stdbool.h>
#include <sys/types.h>

/* Inside: ends the standby, if there is one. Call it before the stack closes or moves elsewhere. */
void standby_stop(void);

/* Inside: whether a standby will outlive a core dump. */
bool standby_survives_crash(void);

/* Inside: says that the caller is about to die, with the lock, and will not touch the stack. */
void standby_expect_death(void);

/* The caller's process ID, or in the standby that of the program. */
pid_t standby_program_id(void);

/* ---- In the standby, once the program is dead (takeover.c) ---- */

/* `is_consistent` says that no thread was changing the stack. */
void takeover_run(bool is_consistent);

#endif
