/* Replaces the calls that start, confine and end processes. */
#ifndef PRELOAD_LOCAL_PROCESS_H
#define PRELOAD_LOCAL_PROCESS_H

#include <stdbool.h>

/* Whether the caller is the child of a vfork(): it has its own descriptors, but our memory. */
bool process_is_vfork_child(void);

/* Needs the table's lock. Handshakes have to wait while such a child may yet take any socket. */
bool process_may_handshake(void);

/* Returns all connections to the kernel for good, before a call whose effects we cannot follow. */
void process_abandon_sockets(void);

/* The same for all later connections too. */
void process_confine(void);

#endif
