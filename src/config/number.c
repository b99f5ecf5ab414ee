#include "config/number.h"

#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "config/text.h"

#define DIGITS "0123456789"

struct unit {
    const char *suffix; /* NULL ends a list */
    uint64_t scale;
};

/* clang-format off */
#define BYTE_UNITS(letter, scale) {letter, scale}, {letter "b", scale}, {letter "ib", scale}

/* "Mb", "MB/s" and "Mbps" are missing on purpose: some mean bits by them, and tc means bytes. */
#define RATE_UNITS(letter, scale) {letter, scale}, {letter "bit", scale}, {letter "bit/s", scale}

static const struct unit *const units_of[] = {
    [NUMBER_WHOLE] = (const struct unit[]){{"", 1}, {0}},
    [NUMBER_SECONDS] = (const struct unit[]){{"", SECOND}, {0}},
    [NUMBER_DURATION] = (const struct unit[]){
        {"ns", 1}, {"us", MICROSECOND}, {"\xc2\xb5s", MICROSECOND}, {"ms", MILLISECOND},
        {"s", SECOND}, {0}},
    [NUMBER_BYTES] = (const struct unit[]){
        {"", 1}, {"b", 1}, BYTE_UNITS("k", KIB), BYTE_UNITS("m", MIB),
        BYTE_UNITS("g", UINT64_C(1) << 30), BYTE_UNITS("t", UINT64_C(1) << 40), {0}},
    [NUMBER_RATE] = (const struct unit[]){
        RATE_UNITS("", 1), RATE_UNITS("k", 1000), RATE_UNITS("m", 1000000),
        RATE_UNITS("g", 1000000000), RATE_UNITS("t", 1000000000000), {0}},
    [NUMBER_PERCENT] = (const struct unit[]){{"%", 10000}, {0}},
};
/* clang-format on */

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

bool number_parse(const char *text, uint64_t least, uint64_t most, uint64_t *value)
{
    const size_t count = strspn(text, DIGITS);
    return count && !text[count] && read_digits(text, count, value) && *value >= least &&
           *value <= most;
}

bool port_range_parse(const char *text, uint16_t *first, uint16_t *last)
{
    struct word word = text_word(text);
    char *rest = word.text;
    const char *head = text_trim(strsep(&rest, "-"));
    uint64_t low;
    uint64_t high;
    if (!number_parse(head, 1, UINT16_MAX, &low) ||
        !number_parse(rest ? text_trim(rest) : head, low, UINT16_MAX, &high))
        return false;
    *first = (uint16_t)low;
    *last = (uint16_t)high;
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

static bool read_quantity(const char *text, const struct unit *units, uint64_t *value)
{
    const size_t places = strspn(text, DIGITS);
    const char *fraction = text + places + (text[places] == '.');
    const size_t decimals = strspn(fraction, DIGITS);
    const bool has_fraction = strspn(fraction, "0") < decimals;
    uint64_t whole;
    if (!(places + decimals) || !read_digits(text, places, &whole))
        return false;

    const char *suffix = fraction + decimals + strspn(fraction + decimals, " \t");
    const uint64_t scale = find_scale(suffix, units);
    *value = 0;
    if (!whole && !has_fraction)
        return scale || !*suffix;
    if (!scale || (scale == 1 && has_fraction))
        return false;
    /* From the last digit to the first, so that any number of them fits. */
    uint64_t part = 0;
    for (size_t i = decimals; i > 0; i--)
        part = (part + (uint64_t)(fraction[i - 1] - '0') * scale) / 10;
    if (whole > (UINT64_MAX - part) / scale)
        return false;
    *value = whole * scale + part;
    return *value != 0;
}

bool quantity_parse(const char *text, enum number_kind kind, uint64_t least, uint64_t most,
                    uint64_t *value)
{
    uint64_t read;
    if (!read_quantity(text, units_of[kind], &read) || read < least || read > most)
        return false;
    *value = read;
    return true;
}

bool number_read(const char *text, const struct number_rule *rule, uint64_t *value,
                 struct sheaf_error *error)
{
    return quantity_parse(text_word(text).text, rule->kind, rule->least, rule->most, value) ||
           fail_with(error, "%s cannot be '%.64s'; give %s", rule->name, text, rule->wanted);
}

bool port_read(const char *text, uint16_t *port, struct sheaf_error *error)
{
    static const struct number_rule rule = {"the port", NUMBER_WHOLE, 1, UINT16_MAX, "1 to 65535"};
    uint64_t value = 0;
    if (!number_read(text, &rule, &value, error))
        return false;
    *port = (uint16_t)value;
    return true;
}
