/* Noticing that the program's mappings changed, which makes wired buffers stale. */
#ifndef PRELOAD_MAPPINGS_H
#define PRELOAD_MAPPINGS_H

/* Inside, before a buffer is posted. Raises the stack's generation if they did. */
void mappings_review(void);

#endif
