/* stdio streams on Sheaf's sockets. */
#ifndef PRELOAD_FRAME_STREAMS_H
#define PRELOAD_FRAME_STREAMS_H

/* Outside, once `fd` has changed: if it is that of stdin, stdout or stderr, the stream follows. */
void streams_follow(int fd);

/* Outside. For exit(), which by itself would flush them only when the stack is gone. */
void streams_flush(void);

#endif
