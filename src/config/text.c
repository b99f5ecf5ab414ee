#include "config/text.h"

#include <stdbool.h>
#include <string.h>

#include "base/util.h"

#define ESCAPE '\x1b'

enum appearance {
    VISIBLE,
    SPACE,
    INVISIBLE,
};

/* Right-to-left marks are left out on purpose: they make text look unlike what it says. */
static const struct {
    uint16_t first;
    uint16_t last;
    enum appearance appearance;
} blanks[] = {
    {'\t', '\r', SPACE},
    {0x1a, 0x1a, INVISIBLE}, /* the end of a DOS file */
    {' ', ' ', SPACE},
    {0x85, 0x85, SPACE},
    {0xa0, 0xa0, SPACE},
    {0xad, 0xad, INVISIBLE}, /* a soft hyphen */
    {0x1680, 0x1680, SPACE},
    {0x2000, 0x200a, SPACE},
    {0x200b, 0x200e, INVISIBLE},
    {0x2028, 0x2029, SPACE},
    {0x202a, 0x202a, INVISIBLE},
    {0x202c, 0x202c, INVISIBLE},
    {0x202f, 0x202f, SPACE},
    {0x205f, 0x205f, SPACE},
    {0x2060, 0x2066, INVISIBLE},
    {0x2068, 0x2069, INVISIBLE},
    {0x3000, 0x3000, SPACE},
    {0xfeff, 0xfeff, INVISIBLE}, /* a byte order mark, on any line since files get joined */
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

/* Classifies the first character or colour code, and sets `length` to its size in bytes. */
static enum appearance classify(const char *text, size_t *length)
{
    uint32_t code;
    *length = 1;
    if (is_plain(*text))
        return VISIBLE;
    if (colour_code_length(text)) {
        *length = colour_code_length(text);
        return INVISIBLE;
    }
    if (!utf8_read(text, &code))
        return VISIBLE;
    *length = utf8_read(text, &code);
    for (size_t i = 0; i < ARRAY_LENGTH(blanks); i++) {
        if (code >= blanks[i].first && code <= blanks[i].last)
            return blanks[i].appearance;
    }
    return VISIBLE;
}

char *text_trim(char *text)
{
    size_t length;
    while (*text && classify(text, &length) != VISIBLE)
        text += length;
    char *end = skip_plain(text);
    for (char *at = end; *at; at += length) {
        if (classify(at, &length) == VISIBLE)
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
        const enum appearance appearance = classify(from, &length);
        if (appearance == SPACE)
            *to++ = ' ';
        for (size_t i = 0; appearance == VISIBLE && i < length; i++)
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
