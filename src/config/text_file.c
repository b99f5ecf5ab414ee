/* Reads the lines of a text file, in any of the encodings and line endings that editors use. */
#include <errno.h>
#include <iconv.h>
#include <string.h>

#include "config/text.h"

/* With room for what cleaning removes. */
#define RAW_LINE_MAX (4 * TEXT_LINE_MAX)

#define PADDING_MAX 4096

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
    if (error == EILSEQ)
        return error_set(reader->cause, -EINVAL,
                         "its UTF-16 cannot be decoded; save the file as UTF-8");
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

struct decoder {
    FILE *file;
    iconv_t converter;
    char bytes[4096];
    size_t length;
};

/* Reads UTF-16 as UTF-8. A malformed character is EILSEQ, once all before it was read. */
static ssize_t decode(void *cookie, char *text, size_t size)
{
    struct decoder *decoder = cookie;
    char *from = decoder->bytes;
    size_t room = size;
    decoder->length +=
        fread(from + decoder->length, 1, sizeof decoder->bytes - decoder->length, decoder->file);
    if (ferror(decoder->file))
        return -1;
    (void)iconv(decoder->converter, &from, &decoder->length, &text, &room);
    memmove(decoder->bytes, from, decoder->length);
    errno = EILSEQ;
    return room == size && decoder->length ? -1 : (ssize_t)(size - room);
}

int text_read_file(FILE *file, text_line_reader *read, void *context, size_t *number,
                   struct sheaf_error *cause)
{
    struct reader reader = {file, read, context, number, cause, false};
    *number = 1;
    /* Neither byte of UTF-16's mark, FE FF or FF FE, occurs in UTF-8. */
    const int first = ungetc(getc(file), file);
    if (first < 0xfe)
        return read_lines(&reader);
    (void)getc(file);
    if (getc(file) != (first ^ 1))
        return error_set(cause, -EINVAL, "this is not UTF-8; save the file as UTF-8");
    struct decoder decoder = {
        file, .converter = iconv_open("UTF-8", first == 0xff ? "UTF-16LE" : "UTF-16BE")};
    if ((intptr_t)decoder.converter == -1)
        return refuse_unreadable(&reader, EILSEQ);
    reader.file = fopencookie(&decoder, "r", (cookie_io_functions_t){.read = decode});
    const int result = reader.file ? read_lines(&reader) : refuse_unreadable(&reader, errno);
    if (reader.file)
        (void)fclose(reader.file);
    iconv_close(decoder.converter);
    return result;
}
