/* Why something could not be opened, as one line for a person. */
#ifndef OS_ERROR_H
#define OS_ERROR_H

struct failure {
    char text[512];
};

/* Sets the text, with control characters made harmless, and returns `error`. */
int error_set(struct failure *failure, int error, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
