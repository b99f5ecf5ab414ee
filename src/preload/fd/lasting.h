/*
 * Keeps one private descriptor across fork and exec, for a file that a later process of the run may
 * be unable to open.
 */
#ifndef PRELOAD_FD_LASTING_H
#define PRELOAD_FD_LASTING_H

/* -1 if there is none. Once the program runs, its number may change, so it needs the lock. */
extern int lasting_fd __attribute__((visibility("hidden")));

/*
 * Takes `fd` over and gives it a new number, closing any earlier one. With -1, it only looks for
 * one that an earlier program left open.
 */
void lasting_fd_set(int fd);

#endif
