/* Every descriptor that a stack keeps open passes through here once, when it is made. */
#ifndef OS_INTERNAL_FD_H
#define OS_INTERNAL_FD_H

/*
 * Returns the number to use for `fd` from now on. A negative one passes, with errno. In the library
 * it is the same number. The preload library lives among descriptors that are not its own, and
 * links a version that moves it out of the program's way.
 */
int internal_fd(int fd);

#endif
