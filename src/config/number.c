/* Numbers with units, as people type them. Unlike strtod(), this is exact and knows no locale. */
#include "config/number.h"

#include <string.h>
#include <strings.h>

#define DECIMALS_MAX 9 /* so that a fraction times a scale fits */

/* Reads `count` digits. False on overflow. */
static bool read_digits(const char *text, size_t count, uint64_t *value)
{
    *value = 0;
    for (size_t i = 0; i < count; i++) {
        const uint64_t digit = (uint64_t)(text[i] - '0');
        if (*value > (UINT64_MAX - digit) / 10)
            return false;
        *value = *value * 10 + digit;
    }
    return true;
}

/* 0 if there is no such unit. */
static uint64_t find_scale(const char *suffix, const struct unit *units)
{
    for (; units->suffix; units++) {
        if (!strcasecmp(suffix, units->suffix))
            return units->scale;
    }
    return 0;
}

bool quantity_parse(const char *text, const struct unit *units, uint64_t *value)
{
    static const char digits[] = "0123456789";
    const size_t places = strspn(text, digits);
    const char *after_point = text + places + (text[places] == '.');
    const size_t decimals = strspn(after_point, digits);
    uint64_t whole;
    uint64_t fraction;
    if (!(places + decimals) || decimals > DECIMALS_MAX || !read_digits(text, places, &whole) ||
        !read_digits(after_point, decimals, &fraction))
        return false;

    const char *suffix = after_point + decimals + strspn(after_point + decimals, " \t");
    const uint64_t scale = find_scale(suffix, units);
    if (!whole && !fraction) {
        *value = 0;
        return scale || !*suffix;
    }
    if (!scale || (scale == 1 && fraction))
        return false;
    uint64_t part = fraction * scale;
    for (size_t i = 0; i < decimals; i++)
        part /= 10;
    if (whole > (UINT64_MAX - part) / scale)
        return false;
    *value = whole * scale + part;
    return *value != 0;
}
