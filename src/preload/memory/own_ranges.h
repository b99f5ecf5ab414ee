/* Which of the process's memory Sheaf needs, so that a lingering process can unmap the rest. */
#ifndef PRELOAD_MEMORY_OWN_RANGES_H
#define PRELOAD_MEMORY_OWN_RANGES_H

#include <stddef.h>

/* At the start: adds the objects that are loaded. The others need the lock. */
void own_ranges_init(void);

/* Both take in whole pages. */
void own_ranges_add(const void *start, size_t length);
void own_ranges_remove(const void *start, size_t length);

/* The record is not to be trusted, so nothing will be unmapped. */
void own_ranges_give_up(void);

/*
 * In a process of one thread, which runs on a stack that was added. Afterwards most of libc's heap
 * is gone, with its streams, locales and environment.
 */
void own_ranges_unmap_rest(void);

#endif
