/*
 * Makes stdio work on Sheaf's sockets. libc's streams read, write and close without calling our
 * entry points, so a socket gets a stream from fopencookie() instead. Call these outside.
 */
#ifndef PRELOAD_FD_STDIO_STREAMS_H
#define PRELOAD_FD_STDIO_STREAMS_H

/* Call it once `fd` has changed. For 0, 1 and 2 it replaces or restores stdin, stdout or stderr. */
void stdio_update_standard(int fd);

/* Flushes all streams for exit(), which by itself would do so only when the stack is gone. */
void stdio_flush(void);

#endif
