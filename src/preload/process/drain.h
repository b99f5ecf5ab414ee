/*
 * Drains the connections of a program that is ending: what it wrote must still reach the peers, and
 * no kernel will see to that. Call these inside, with the links open.
 */
#ifndef PRELOAD_PROCESS_DRAIN_H
#define PRELOAD_PROCESS_DRAIN_H

#include <stdbool.h>
#include <stdint.h>

/* Says that the program will make no more calls, and ends its reads. It may be repeated. */
void drain_abandon_program(void);

/*
 * Shuts down every outgoing stream. Returns false once the peers have all that they will ever get.
 * `bytes` is how many they have yet to acknowledge, which is 0 if only FINs or datagrams are left.
 */
bool drain_is_pending(uint64_t *bytes);

/* Runs the stack until shortly after it has had work, or until `deadline` or a signal. */
void drain_run(uint64_t deadline);

/* Drains for a moment, or longer while the peers make progress. Returns whether that sufficed. */
bool drain_briefly(void);

/* Resets every connection. */
void drain_give_up(void);

/* ---- Leaving the rest to a process of its own, called sheaf-linger (linger.c) ---- */

/*
 * Returns a control descriptor, or -errno. With the two ends of a channel, the new process first
 * serves the programs' sockets, as sheaf-stack. Else both are -1. The new process waits for
 * linger_finish(), and the caller must not touch the stack meanwhile. It also goes ahead if the
 * caller ends or calls exec().
 */
int linger_start(int own_end, int its_end);

/*
 * With `commits`, the stack is the new process's from now on, and this returns once the next
 * program can have the links. Without, that process ends and the stack stays the caller's.
 */
void linger_finish(int control, bool commits);

/* ---- At the program's end, and around exec() (exit.c) ---- */

/* Enters and returns true if the caller is outside, and the stack is in its process. */
bool drain_enter(void);

/*
 * Call it outside. It drains, hands the rest over, and stays inside, so other threads' calls never
 * return. Where it must wait itself, it does so until `deadline`. Returns false if data was lost,
 * which it logs.
 */
bool drain_and_end(uint64_t deadline);

/*
 * Call it outside, before exec(). If it returns true, a sheaf-linger process waits to take over,
 * and the thread stays inside until the exec() succeeds or exec_drain_cancel() is called.
 */
bool exec_drain(void);
void exec_drain_cancel(void);

#endif
