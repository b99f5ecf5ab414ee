/* Replaces the calls that copy a process, and counts the child as a holder of every socket. */
#ifndef PRELOAD_LOCAL_FORK_H
#define PRELOAD_LOCAL_FORK_H

#include <stdbool.h>

/* Call it when the library is loaded. */
void process_register_fork_handlers(void);

/* Whether the caller is the child of a vfork(): it has its own descriptors, but our memory. */
bool process_is_vfork_child(void);

/* Says that such a child, if the caller is one, has taken all the sockets that it will. */
void process_end_vfork(void);

/* Needs the table's lock. Handshakes have to wait until then. */
bool process_may_handshake(void);

#endif
