#include "os/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

size_t utf8_read(const char *text, uint32_t *code)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = (const uint8_t *)text;
    *code = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4)
        return 0;
    const size_t length = 2U + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    *code &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3fU);
    }
    const bool is_surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code < least[length] || *code > 0x10ffff || is_surrogate ? 0 : length;
}

/* No control, no line separator, and no mark that turns the direction of the text after it. */
static bool is_printable(uint32_t code)
{
    return code >= ' ' && !(code >= 0x7f && code < 0xa0) && !(code >= 0x2028 && code <= 0x202e) &&
           !(code >= 0x2066 && code <= 0x2069);
}

void make_printable(char *text)
{
    while (*text) {
        uint32_t code;
        const size_t length = utf8_read(text, &code);
        if (length && is_printable(code))
            text += length;
        else
            *text++ = '?';
    }
}

__attribute__((format(printf, 2, 0))) static void set_text(struct sheaf_error *error,
                                                           const char *format, va_list arguments)
{
    (void)vsnprintf(error->text, sizeof error->text, format, arguments);
    make_printable(error->text);
}

int error_set(struct sheaf_error *error, int result, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    set_text(error, format, arguments);
    va_end(arguments);
    return result;
}

int error_out_of_resources(struct sheaf_error *error, int result, const char *action)
{
    return error_set(error, result, "cannot %s: %s; check the limits in 'ulimit -a'", action,
                     strerror(-result));
}

bool fail_with(struct sheaf_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!error_is_set(error))
        set_text(error, format, arguments);
    va_end(arguments);
    return false;
}
