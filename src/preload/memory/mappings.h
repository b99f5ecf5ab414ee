/* Detects changes to the program's memory mappings, which make the stack's wired buffers stale. */
#ifndef PRELOAD_MEMORY_MAPPINGS_H
#define PRELOAD_MEMORY_MAPPINGS_H

/* Call it inside, before a buffer is posted. If the mappings have changed, it tells the stack. */
void mappings_report_changes(void);

#endif
