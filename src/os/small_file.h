/* This module reads or writes a small file in one call, as for /proc. Results are 0 or -errno. */
#ifndef OS_SMALL_FILE_H
#define OS_SMALL_FILE_H

#include <stddef.h>

/* Reads as much as fits, and ends it with a zero, also after a failure. */
int small_file_read(const char *path, char *text, size_t size);

/* Makes the file if need be, for all to read. */
int small_file_write(const char *path, const char *text);

#endif
