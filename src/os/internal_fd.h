/* Every descriptor that Sheaf keeps open for itself passes through internal_fd() at first. */
#ifndef OS_INTERNAL_FD_H
#define OS_INTERNAL_FD_H

/*
 * Returns the number to use for `fd` from now on. A negative one is returned as it is, with errno
 * unchanged. libsheaf keeps the number. The preload library links its own version, which moves the
 * descriptor to a number that the program will not use.
 */
int internal_fd(int fd);

#endif
