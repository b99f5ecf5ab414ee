/*
 * Fills in a struct sheaf_error: one line for the user that names the cause of a failure and its
 * cure. The text is made printable, so it may quote anything from a user or a peer.
 */
#ifndef OS_ERROR_H
#define OS_ERROR_H

#include <sheaf/host.h>

/* For a function that returns a negated errno: sets the text and returns `result`. */
__attribute__((format(printf, 3, 4))) int error_set(struct sheaf_error *error, int result,
                                                    const char *format, ...);

/* Like error_set(), when `action`, such as "start a thread", lacked memory or descriptors. */
int error_out_of_resources(struct sheaf_error *error, int result, const char *action);

/* For a function that returns a bool: sets the text, unless it has one already. Returns false. */
__attribute__((format(printf, 2, 3))) bool fail_with(struct sheaf_error *error, const char *format,
                                                     ...);

static inline bool error_is_set(const struct sheaf_error *error)
{
    return error->text[0] != '\0';
}

/* Returns the length of the character that a string starts with, or 0 if that is malformed. */
size_t utf8_read(const char *text, uint32_t *code);

/* Turns each byte of a control character, or of malformed UTF-8, into a question mark. */
void make_printable(char *text);

#endif
