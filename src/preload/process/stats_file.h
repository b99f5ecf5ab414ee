/* The file of `sheaf exec --stats`. Inside; both do nothing if there is none. */
#ifndef PRELOAD_PROCESS_STATS_FILE_H
#define PRELOAD_PROCESS_STATS_FILE_H

#include <sheaf/core.h>

void stats_file_write(const struct sheaf_stack *stack);

/* Brings that file up to date, unless it has been changed since. */
void stats_file_update(const struct sheaf_stack *stack);

#endif
