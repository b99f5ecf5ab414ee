/* Noticing that the program's mappings changed, which makes wired buffers stale. */
#ifndef PRELOAD_MEMORY_MAPPINGS_H
#define PRELOAD_MEMORY_MAPPINGS_H

/* Inside, before a buffer is posted. Raises the stack's generation if they did. */
void mappings_report_changes(void);

#endif
