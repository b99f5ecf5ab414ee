/* Reports an unsupported call or a failure on the program's stderr. */
#ifndef PRELOAD_FD_LOG_H
#define PRELOAD_FD_LOG_H

#include <sheaf/host.h>

/*
 * Writes "sheaf: PROGRAM: " and one line of cause and cure, and returns `error`. It keeps errno and
 * takes no lock. A repeated line is left out, so a program that retries does not flood its log.
 */
__attribute__((format(printf, 2, 3))) int log_error(int error, const char *format, ...);

/* From now on each line goes here, as it is, in place of stderr. */
void log_capture(struct sheaf_error *line);

#endif
