/* These functions copy public structs that may grow between versions of the library. */
#ifndef BASE_VERSIONED_H
#define BASE_VERSIONED_H

#include <stdbool.h>
#include <stddef.h>

/* The size that a struct had while `member` was its last. */
#define SIZE_THROUGH(type, member) (offsetof(type, member) + sizeof(((type *)NULL)->member))

bool is_all_zeros(const void *bytes, size_t size);

/*
 * Copies the caller's struct into `ours`, and zeroes what an older caller lacks. Returns -EINVAL if
 * it is shorter than `least`, and -E2BIG if it sets a member that this version does not know.
 */
int versioned_read(void *ours, size_t size, size_t least, const void *theirs);

/* Fills as much of the caller's struct as both sides know. Returns -EINVAL below `least`. */
int versioned_write(void *theirs, size_t least, const void *ours, size_t size);

#endif
