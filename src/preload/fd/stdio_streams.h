/*
 * Makes stdio, and C++'s streams with it, work on Sheaf's sockets. glibc's streams make their
 * system calls without our entry points, but through a table of functions that glibc exports. We
 * put ours in that table, so any stream works, whenever its descriptor has become a socket.
 */
#ifndef PRELOAD_FD_STDIO_STREAMS_H
#define PRELOAD_FD_STDIO_STREAMS_H

/* Flushes all streams for exit(), which by itself would do so only when the stack is gone. */
void stdio_flush(void);

#endif
