/*
 * Records the address ranges that Sheaf needs, so that a sheaf-linger process can unmap the rest.
 * The rest is the program's, and holds more than pages: a mapped file keeps its flock() and its
 * space on the disk.
 */
#ifndef PRELOAD_MEMORY_OWN_RANGES_H
#define PRELOAD_MEMORY_OWN_RANGES_H

#include <stddef.h>

/* At the start of the program: adds the ELF objects that are loaded. The others need the lock. */
void own_ranges_init(void);

/* Both round outward to whole pages. */
void own_ranges_add(const void *start, size_t length);
void own_ranges_remove(const void *start, size_t length);

/* Says that the record cannot be trusted, so that nothing will be unmapped. */
void own_ranges_give_up(void);

/*
 * Call it in a process of one thread, which runs on a stack that was added. Afterwards most of
 * libc's heap is gone, with its streams, locales and environment.
 */
void own_ranges_unmap_rest(void);

#endif
