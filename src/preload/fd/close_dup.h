/*
 * Replaces the calls that close and duplicate descriptors. To the program, the stack's private
 * descriptors look closed. The child of a vfork() has descriptors of its own but shares our memory,
 * so it leaves the table alone.
 */
#ifndef PRELOAD_FD_CLOSE_DUP_H
#define PRELOAD_FD_CLOSE_DUP_H

/* Does all of fcntl(F_DUPFD or F_DUPFD_CLOEXEC) for any descriptor, and sets errno. Outside. */
int descriptor_duplicate(int fd, int command, int least);

#endif
