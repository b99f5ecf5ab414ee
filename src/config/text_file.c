/* Reads the lines of a text file, in any of the encodings and line endings that editors use. */
#include <errno.h>
#include <iconv.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "config/text.h"

/* With room for what cleaning removes. */
#define RAW_LINE_MAX (4 * TEXT_LINE_MAX)

#define PADDING_MAX 4096
#define UTF16_FILE_MAX (256 * MIB)

struct reader {
    FILE *file;
    text_line_reader *read;
    void *context;
    size_t *number;
    struct sheaf_error *cause;
    bool has_text;
};

static int refuse_binary(struct sheaf_error *cause)
{
    return error_set(cause, -EINVAL,
                     "this is not plain text, since it holds a NUL byte; save the file as UTF-8");
}

static int refuse_length(struct sheaf_error *cause)
{
    return error_set(cause, -EINVAL, "the line is longer than %d bytes; split it", TEXT_LINE_MAX);
}

/*
 * Returns 1 for a line, without its comment, and 0 at the end. NULs may pad a line, as fixed-width
 * exports do. Amid text they mean UTF-16 without its mark, or no text at all.
 */
static int read_raw_line(struct reader *reader, char line[RAW_LINE_MAX + 1])
{
    size_t length = 0;
    size_t padding = 0;
    bool in_comment = false;
    int byte = getc_unlocked(reader->file);
    if (byte == EOF)
        return 0;
    for (; byte != EOF && byte != '\n' && byte != '\r'; byte = getc_unlocked(reader->file)) {
        if (byte == '\0') {
            if (!reader->has_text || ++padding > PADDING_MAX)
                return refuse_binary(reader->cause);
            continue;
        }
        if (byte == '#' && !in_comment)
            padding = 0;
        if (padding && byte != ' ' && byte != '\t')
            return refuse_binary(reader->cause);
        reader->has_text = true;
        in_comment |= byte == '#';
        if (in_comment)
            continue;
        if (length == RAW_LINE_MAX)
            return refuse_length(reader->cause);
        line[length++] = (char)byte;
    }
    if (byte == '\r' && (byte = getc_unlocked(reader->file)) != '\n')
        (void)ungetc(byte, reader->file);
    line[length] = '\0';
    return 1;
}

static int take_line(const struct reader *reader, char *line)
{
    char copy[TEXT_LINE_MAX + 1];
    const size_t length = strlen(text_clean(line));
    if (length > TEXT_LINE_MAX)
        return refuse_length(reader->cause);
    if (strspn(line, " ") == length)
        return 0;
    memcpy(copy, line, length + 1);
    const int result = reader->read(text_trim(copy), reader->context, reader->cause);
    if (result == -EINVAL)
        text_blame_character(line, reader->cause);
    return result;
}

static int refuse_unreadable(const struct reader *reader, int error)
{
    *reader->number = 0;
    return error_set(reader->cause, -error, "%s", strerror(error));
}

static int read_lines(struct reader *reader)
{
    char line[RAW_LINE_MAX + 1];
    for (;; ++*reader->number) {
        int result = read_raw_line(reader, line);
        if (ferror(reader->file))
            return refuse_unreadable(reader, errno);
        if (result <= 0)
            return result;
        result = take_line(reader, line);
        if (result < 0)
            return result;
    }
}

/* ---- UTF-16 ---- */

/* Returns 0 or an errno. The caller frees `bytes` either way. */
static int read_all(FILE *file, char **bytes, size_t *length)
{
    for (size_t size = 64 * KIB; size <= UTF16_FILE_MAX; size *= 2) {
        char *larger = realloc(*bytes, size);
        if (!larger)
            return ENOMEM;
        *bytes = larger;
        *length += fread(larger + *length, 1, size - *length, file);
        if (*length < size)
            return ferror(file) ? errno : 0;
    }
    return EFBIG;
}

/* Returns false at a malformed character. `text` then holds all before it. */
static bool decode(char *bytes, size_t length, char *text, size_t *text_length)
{
    size_t room = *text_length;
    iconv_t decoder = iconv_open("UTF-8", "UTF-16");
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): POSIX fixes the value. */
    const bool is_open = decoder != (iconv_t)-1;
    const bool is_whole = is_open && iconv(decoder, &bytes, &length, &text, &room) != (size_t)-1;
    if (is_open)
        iconv_close(decoder);
    *text_length -= room;
    return is_whole;
}

static size_t count_lines(const char *text, size_t length)
{
    size_t count = 1;
    for (size_t i = 0; i < length; i++)
        count += text[i] == '\r' || (text[i] == '\n' && (i == 0 || text[i - 1] != '\r'));
    return count;
}

static int read_utf16(struct reader *reader, char *bytes, size_t length)
{
    if (length < 2 || (memcmp(bytes, "\xff\xfe", 2) != 0 && memcmp(bytes, "\xfe\xff", 2) != 0))
        return error_set(reader->cause, -EINVAL, "this is not UTF-8; save the file as UTF-8");
    size_t text_length = length / 2 * 3;
    char *text = malloc(text_length);
    int result = 0;
    if (!text)
        return refuse_unreadable(reader, ENOMEM);
    if (!decode(bytes, length, text, &text_length)) {
        *reader->number = count_lines(text, text_length);
        result = error_set(reader->cause, -EINVAL,
                           "its UTF-16 cannot be decoded; save the file as UTF-8");
    } else if (text_length) {
        reader->file = fmemopen(text, text_length, "r");
        result = reader->file ? read_lines(reader) : refuse_unreadable(reader, errno);
        if (reader->file)
            (void)fclose(reader->file);
    }
    free(text);
    return result;
}

int text_read_file(FILE *file, text_line_reader *read, void *context, size_t *number,
                   struct sheaf_error *cause)
{
    struct reader reader = {file, read, context, number, cause, false};
    *number = 1;
    /* Neither byte of UTF-16's mark occurs in UTF-8. */
    if (ungetc(getc(file), file) < 0xfe)
        return read_lines(&reader);
    char *bytes = NULL;
    size_t length = 0;
    const int error = read_all(file, &bytes, &length);
    const int result =
        error ? refuse_unreadable(&reader, error) : read_utf16(&reader, bytes, length);
    free(bytes);
    return result;
}
