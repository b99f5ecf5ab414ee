/*
 * Keeps this library's allocations out of libc's heap. A program may end in the midst of malloc(),
 * whose lock is then never released, and a sheaf-linger process unmaps that heap.
 *
 * The linker sends our calls of malloc(), calloc() and free() here. Those that are made inside use
 * a heap of our own. No other allocating function of libc may be paired with free().
 */
#ifndef PRELOAD_MEMORY_HEAP_H
#define PRELOAD_MEMORY_HEAP_H

#include <sheaf/core.h>

/* Inside: free memory will go back to the system whenever the stack's does. */
void heap_trim_with(struct sheaf_stack *stack);

/* From now on libc's heap is never used, even for large blocks. */
void heap_avoid_libc(void);

/* Starts a new heap, and leaves the old one untouched. */
void heap_forget(void);

/* This is libc's free(), for memory that libc itself has allocated. */
void __real_free(void *memory);

#endif
