/* What the end of a process or a peer, and a fork, need of sockets and requests. With the lock. */
#ifndef PRELOAD_ENDING_H
#define PRELOAD_ENDING_H

#include <stddef.h>

/* At exit. No request is reported any more, and no read filled: main()'s variables are gone. */
void requests_abandon(void);

/* Then: leaves only the connected streams open, with no reader. No call may go on afterwards. */
void sockets_abandon(void);

/* Before exec(): resets the streams that SO_LINGER wants reset at their close. */
void sockets_reset_abortive(void);

/* A link is down: datagrams that waited for it may now be dropped. */
void sockets_wake_senders(void);

/* The program's memory that pending writes have yet to send. */
void requests_each_buffer(void (*visit)(const void *start, size_t length));

/* In the child, which inherits none of them. */
void requests_after_fork(void);
void sockets_after_fork(void);

#endif
