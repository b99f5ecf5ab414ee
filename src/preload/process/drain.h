/* Delivering what a program wrote before its end. Inside, with the links open. */
#ifndef PRELOAD_PROCESS_DRAIN_H
#define PRELOAD_PROCESS_DRAIN_H

#include <stdbool.h>
#include <stdint.h>

/* The program will make no more calls: see posix/ending.h. It may be repeated. */
void drain_abandon_program(void);

/*
 * Ends every outgoing stream. False once the peers have all that they will ever get; else `bytes`
 * is how many they have yet to acknowledge, which is 0 if only FINs or datagrams are left.
 */
bool drain_is_pending(uint64_t *bytes);

/* Runs the stack until a little after it has had work, or until `deadline` or a signal. */
void drain_run(uint64_t deadline);

/* Resets every connection. */
void drain_give_up(void);

#endif
