/* This library's own heap. */
#ifndef PRELOAD_MEMORY_HEAP_H
#define PRELOAD_MEMORY_HEAP_H

#include "base/memory.h"

/* With the lock: what is free goes back to the system along with the stack's. */
void heap_trim_with(struct memory *memory);

/* From now on libc's heap is never used. */
void heap_avoid(void);

/* Starts a new heap, and leaves the old one as it is. */
void heap_forget(void);

/* free() for what libc itself has allocated. */
void heap_free_libcs(void *memory);

#endif
