/* Cleans up text that people type or paste, and reads the lines of text files. */
#ifndef CONFIG_TEXT_H
#define CONFIG_TEXT_H

#include <stdio.h>

#include "os/error.h"

#define TEXT_LINE_MAX 1024

/* Cuts white space of any kind, and what is invisible, off both ends, in place. */
char *text_trim(char *text);

/*
 * Makes text what it looks like, in place: every kind of white space becomes a plain space, and
 * invisible characters and a terminal's colour codes go.
 */
char *text_clean(char *text);

struct word {
    char text[64];
};

/* A clean and trimmed copy of a short value, such as a number. It is empty if that is too long. */
struct word text_word(const char *text);

/* Adds to the error for refused text the first character that is not ASCII, if there is one. */
void text_blame_character(const char *text, struct sheaf_error *cause);

/* It may cut the line up. Returns 0, or a negated errno with the cause. */
typedef int text_line_reader(char *line, void *context, struct sheaf_error *cause);

/*
 * Gives `read` each line that is not blank, clean and without its # comment. The file is UTF-8, or
 * UTF-16 with a byte order mark, and lines end with LF, CRLF or CR. After a failure `number` is the
 * line at fault, or 0 if the file could not be read.
 */
int text_read_file(FILE *file, text_line_reader *read, void *context, size_t *number,
                   struct sheaf_error *cause);

#endif
