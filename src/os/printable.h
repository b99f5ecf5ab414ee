/* Decodes UTF-8, and makes text from users or peers safe to show in a terminal or a log. */
#ifndef OS_PRINTABLE_H
#define OS_PRINTABLE_H

#include <stddef.h>
#include <stdint.h>

/* Returns the length of the character that a string starts with, or 0 if that is malformed. */
size_t utf8_read(const char *text, uint32_t *code);

/* Turns each byte of a control character, or of malformed UTF-8, into a question mark. */
void make_printable(char *text);

#endif
