/*
 * Finds out whether other processes still hold a socket's placeholder, which they may have
 * inherited. As in the kernel, the socket stays open until the last of them has closed it.
 *
 * No child has to report anything, so this holds for any program and any way of ending. An epoll
 * registration lasts until the last descriptor of its open file is closed, in whichever process,
 * and an idle placeholder is always writable. So the placeholder is added to a private set before
 * it is closed here, and it is held for as long as that set reports it. Nothing announces the end,
 * so the set is polled, and only while such a socket exists. A second set has all placeholders
 * that a child may hold, for the time when this process can no longer add them.
 */
#ifndef PRELOAD_FD_HOLDERS_H
#define PRELOAD_FD_HOLDERS_H

#include "preload/fd/file.h"

/* Returns an option of the kernel's socket that is an int, or 0 if there is none. */
int kernel_option(int fd, int level, int name);

/* Returns the number by which the kernel identifies a socket (SO_COOKIE), or 0. */
uint64_t kernel_cookie(int fd);

/* Says that a new process may inherit all files that are open now. It needs no lock. */
void holders_count_fork(void);

/* ---- These need the lock ---- */

/*
 * The same, and more. A wildcard socket's placeholder is at work in the kernel, so we could never
 * let go of it. It becomes the file's `real_fd`, and an idle socket replaces it for the program.
 * Returns 0, or -errno if some placeholder could not be registered.
 */
int holders_prepare_fork(void);

/* Call it before a descriptor is closed or replaced, and holders_after_close() afterwards. */
void holders_before_close(int fd);
void holders_after_close(void);

/* Watches all placeholders that a child may hold, with a reference to each file. */
void holders_watch_all(void);

/* Releases the files that nobody holds any more. Returns whether any are left. */
bool holders_check(void);

/* In the stack's own process: `on_release` takes those references, and closing watches nothing. */
void holders_take_over(void (*on_release)(struct file *file));

/* Once the stack is another process's. */
void holders_forget(void);

#endif
