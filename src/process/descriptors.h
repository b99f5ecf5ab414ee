/* The descriptors of a process that serves in the background. */
#ifndef PROCESS_DESCRIPTORS_H
#define PROCESS_DESCRIPTORS_H

/*
 * Lets go of all that the caller passed to us but stderr, so that a pipe ends when its real user
 * closes it. Our own are told apart by closing on exec.
 */
void descriptors_drop_inherited(void);

/* Closes every one but these two. */
void descriptors_keep_only(int one, int other);

/* To the hard limit. */
void descriptors_raise_limit(void);

#endif
