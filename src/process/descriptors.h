/* This module closes the descriptors that a background process should not hold. */
#ifndef PROCESS_DESCRIPTORS_H
#define PROCESS_DESCRIPTORS_H

/*
 * Closes all that the process inherited, except stderr, so that a pipe ends when its real user
 * closes it. Descriptors that close on exec are taken to be the process's own, and stay.
 */
void descriptors_drop_inherited(void);

/* Closes every descriptor but these two, which may be the same. */
void descriptors_keep_only(int one, int other);

/* Raises RLIMIT_NOFILE to its hard limit. */
void descriptors_raise_limit(void);

#endif
