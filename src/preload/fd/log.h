/* Failing aloud. */
#ifndef PRELOAD_FD_LOG_H
#define PRELOAD_FD_LOG_H

/*
 * Writes "sheaf: PROGRAM: " and one line of cause and cure to stderr, and returns `error`. It keeps
 * errno and takes no lock. A program that retries does not flood: a repeated line is left out.
 */
__attribute__((format(printf, 2, 3))) int log_error(int error, const char *format, ...);

#endif
