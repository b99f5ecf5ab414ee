/* stdio streams on Sheaf's sockets. */
#ifndef PRELOAD_FD_STDIO_STREAMS_H
#define PRELOAD_FD_STDIO_STREAMS_H

/* Outside, once `fd` has changed: if it is that of stdin, stdout or stderr, the stream follows. */
void stdio_follow(int fd);

/* Outside. For exit(), which by itself would flush them only when the stack is gone. */
void stdio_flush(void);

#endif
