/* The characters that people cannot tell from a space, or from nothing. */
#include "config/text.h"

#include <stdbool.h>
#include <string.h>

#include "base/util.h"
#include "os/printable.h"

#define ESCAPE '\x1b'

enum look {
    LOOK_VISIBLE,
    LOOK_SPACE,
    LOOK_NOTHING,
};

/* Marks that reverse the text after them are not here: what they show is not what is written. */
static const struct {
    uint16_t first;
    uint16_t last;
    enum look look;
} blanks[] = {
    {'\t', '\r', LOOK_SPACE},
    {0x1a, 0x1a, LOOK_NOTHING}, /* the end of a DOS file */
    {' ', ' ', LOOK_SPACE},
    {0x85, 0x85, LOOK_SPACE},
    {0xa0, 0xa0, LOOK_SPACE},
    {0xad, 0xad, LOOK_NOTHING}, /* a soft hyphen */
    {0x1680, 0x1680, LOOK_SPACE},
    {0x2000, 0x200a, LOOK_SPACE},
    {0x200b, 0x200e, LOOK_NOTHING},
    {0x2028, 0x2029, LOOK_SPACE},
    {0x202a, 0x202a, LOOK_NOTHING},
    {0x202c, 0x202c, LOOK_NOTHING},
    {0x202f, 0x202f, LOOK_SPACE},
    {0x205f, 0x205f, LOOK_SPACE},
    {0x2060, 0x2066, LOOK_NOTHING},
    {0x2068, 0x2069, LOOK_NOTHING},
    {0x3000, 0x3000, LOOK_SPACE},
    {0xfeff, 0xfeff, LOOK_NOTHING}, /* a byte order mark, on any line since files get joined */
};

/* ECMA-48's "select graphic rendition", and the "erase in line" that grep adds to it. */
static size_t colour_code_length(const char *text)
{
    if (text[0] != ESCAPE || text[1] != '[')
        return 0;
    const size_t end = 2 + strspn(text + 2, "0123456789;:");
    return text[end] == 'm' || text[end] == 'K' ? end + 1 : 0;
}

static bool is_plain(char byte)
{
    return byte > ' ' && byte < 0x7f;
}

/* Most text is all plain, and a file may have a million lines. */
static char *skip_plain(char *text)
{
    while (is_plain(*text))
        text++;
    return text;
}

/* Of what the text starts with, which takes `length` bytes. */
static enum look look_at(const char *text, size_t *length)
{
    uint32_t code;
    *length = 1;
    if (is_plain(*text))
        return LOOK_VISIBLE;
    if (colour_code_length(text)) {
        *length = colour_code_length(text);
        return LOOK_NOTHING;
    }
    if (!utf8_read(text, &code))
        return LOOK_VISIBLE;
    *length = utf8_read(text, &code);
    for (size_t i = 0; i < ARRAY_LENGTH(blanks); i++) {
        if (code >= blanks[i].first && code <= blanks[i].last)
            return blanks[i].look;
    }
    return LOOK_VISIBLE;
}

char *text_trim(char *text)
{
    size_t length;
    while (*text && look_at(text, &length) != LOOK_VISIBLE)
        text += length;
    char *end = skip_plain(text);
    for (char *at = end; *at; at += length) {
        if (look_at(at, &length) == LOOK_VISIBLE)
            end = at + length;
    }
    *end = '\0';
    return text;
}

char *text_clean(char *text)
{
    char *to = skip_plain(text);
    size_t length;
    for (const char *from = to; *from; from += length) {
        const enum look look = look_at(from, &length);
        if (look == LOOK_SPACE)
            *to++ = ' ';
        for (size_t i = 0; look == LOOK_VISIBLE && i < length; i++)
            *to++ = from[i];
    }
    *to = '\0';
    return text;
}

struct word text_word(const char *text)
{
    char copy[TEXT_LINE_MAX + 1];
    struct word word = {""};
    if (snprintf(copy, sizeof copy, "%s", text) > TEXT_LINE_MAX)
        return word;
    const char *clean = text_trim(text_clean(copy));
    if (strlen(clean) < sizeof word.text)
        memcpy(word.text, clean, strlen(clean));
    return word;
}

void text_blame_character(const char *text, struct sheaf_error *cause)
{
    const struct sheaf_error refusal = *cause;
    uint32_t code;
    while (*text >= ' ' && *text < 0x7f)
        text++;
    if (!*text)
        return;
    const size_t length = utf8_read(text, &code);
    if (!length)
        error_set(cause, 0, "the byte 0x%02X is not UTF-8; remove it, or save the text as UTF-8",
                  (unsigned)(uint8_t)*text);
    else if (code < 0xa0)
        error_set(cause, 0, "it holds the control character U+%04X; remove that", (unsigned)code);
    else
        error_set(cause, 0, "'%.*s' (U+%04X) is not ASCII: %s", (int)length, text, (unsigned)code,
                  refusal.text);
}
