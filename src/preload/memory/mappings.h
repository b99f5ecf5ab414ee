/*
 * Tracks the process's memory mappings, for two purposes. A change to the program's makes the
 * stack's wired buffers stale. And a sheaf-linger process unmaps all but the ranges that Sheaf
 * needs, since a mapped file of the program's would keep its flock() and its space on the disk.
 */
#ifndef PRELOAD_MEMORY_MAPPINGS_H
#define PRELOAD_MEMORY_MAPPINGS_H

#include <stddef.h>

/* Call it inside, before a buffer is posted. If the mappings have changed, it tells the stack. */
void mappings_report_changes(void);

/* Inside. Records a range that Sheaf needs, rounded outward to whole pages. */
void own_ranges_add(const void *start, size_t length);

/*
 * Inside, once the stack is another process's: unmaps the memory that it shares with its peers,
 * which holds their data and counts against RLIMIT_AS. The second call drops a record that is not
 * sound.
 */
void shared_ranges_unmap(void);
void shared_ranges_forget(void);

/* Says that the record cannot be trusted, so that nothing will be unmapped. */
void own_ranges_give_up(void);

/*
 * Call it in a process of one thread, which runs on a stack that was added. Afterwards most of
 * libc's heap is gone, with its streams, locales and environment.
 */
void own_ranges_unmap_rest(void);

#endif
