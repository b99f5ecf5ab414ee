/* Writes the file of `sheaf exec --stats`, if there is one. Call these inside. They use no heap. */
#ifndef PRELOAD_PROCESS_STATS_FILE_H
#define PRELOAD_PROCESS_STATS_FILE_H

void stats_file_write(void);

/* Rewrites that file with the current counters, unless somebody else has changed it since. */
void stats_file_update(void);

#endif
