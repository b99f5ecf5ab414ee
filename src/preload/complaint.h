/* Failing aloud. */
#ifndef PRELOAD_COMPLAINT_H
#define PRELOAD_COMPLAINT_H

/*
 * Writes "sheaf: PROGRAM: " and one line of cause and cure to stderr, and returns `error`. It keeps
 * errno and takes no lock. A program that retries does not flood: a repeated line is left out.
 */
__attribute__((format(printf, 2, 3))) int shim_complain(int error, const char *format, ...);

#endif
