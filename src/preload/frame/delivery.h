/* Delivering what a program wrote before its end. Inside, with the links open. */
#ifndef PRELOAD_FRAME_DELIVERY_H
#define PRELOAD_FRAME_DELIVERY_H

#include <stdbool.h>
#include <stdint.h>

/* The program will make no more calls: see posix/ending.h. It may be repeated. */
void delivery_abandon_program(void);

/*
 * Ends every outgoing stream. False once the peers have all that they will ever get; else `bytes`
 * is how many they have yet to acknowledge, which is 0 if only FINs or datagrams are left.
 */
bool delivery_is_pending(uint64_t *bytes);

/* Runs the stack until a little after it has had work, or until `deadline` or a signal. */
void delivery_run(uint64_t deadline);

/* Resets every connection. */
void delivery_give_up(void);

#endif
