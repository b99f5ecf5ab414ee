/* Which of the process's memory Sheaf needs, so that a lingering process can unmap the rest. */
#ifndef PRELOAD_OWN_MEMORY_H
#define PRELOAD_OWN_MEMORY_H

#include <stddef.h>

/* At the start: adds the objects that are loaded. The others need the lock. */
void own_memory_prepare_for(void);

/* Both take in whole pages. */
void own_memory_add(const void *start, size_t length);
void own_memory_remove(const void *start, size_t length);

/* The record is not to be trusted, so nothing will be unmapped. */
void own_memory_give_up(void);

/*
 * In a process of one thread, which runs on a stack that was added. Afterwards most of libc's heap
 * is gone, with its streams, locales and environment.
 */
void own_memory_unmap_rest(void);

#endif
