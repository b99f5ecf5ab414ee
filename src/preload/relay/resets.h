/*
 * Remembers connections that were reset while their relay had no unread byte with which to reset
 * the Unix socket (stream.c). Their programs see the end of the stream, and ask whether it is one.
 */
#ifndef PRELOAD_RELAY_RESETS_H
#define PRELOAD_RELAY_RESETS_H

#include <stdbool.h>
#include <stdint.h>

/* `cookie` is that of the programs' end. Only the latest RESETS_MAX are kept. */
void resets_add(uint64_t cookie);

/* Returns whether it was there, and removes it. */
bool resets_take(uint64_t cookie);

#endif
