/* Writes the file of `sheaf exec --stats`. Call these inside, with the links open. */
#ifndef PRELOAD_PROCESS_STATS_FILE_H
#define PRELOAD_PROCESS_STATS_FILE_H

/* Does nothing if there is no such file. This and the next use no heap. */
void stats_file_write(void);

/* Rewrites that file with the current counters, unless somebody else has changed it since. */
void stats_file_update(void);

#endif
