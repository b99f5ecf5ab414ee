/*
 * Parses numbers as people type them: whole numbers, ports, sizes, rates and durations. Unlike
 * strtod() it is exact and ignores the locale, and unlike strtoul() it takes no sign or prefix.
 */
#ifndef CONFIG_NUMBER_H
#define CONFIG_NUMBER_H

#include "os/error.h"

/* Decimal digits and nothing else, with a value from `least` to `most`. */
bool number_parse(const char *text, uint64_t least, uint64_t most, uint64_t *value);

/* PORT or FIRST-LAST, from 1 to 65535, with any spaces around each. FIRST is not above LAST. */
bool port_range_parse(const char *text, uint16_t *first, uint16_t *last);

enum number_kind {
    NUMBER_WHOLE,
    NUMBER_SECONDS,  /* without a unit; the value is in nanoseconds */
    NUMBER_DURATION, /* needs ns, us, ms or s; the value is in nanoseconds */
    NUMBER_BYTES,    /* K, M, G and T are powers of 1024 */
    NUMBER_RATE,     /* bits a second; K, M, G and T are powers of 1000 */
    NUMBER_PERCENT,  /* needs the percent sign; the value is in parts per million */
};

/*
 * DIGITS[.DIGITS], any spaces, and a unit in any letter case. A zero needs no unit. The value is
 * rounded down, but a fraction of the smallest unit, or one that would become 0, is refused.
 */
bool quantity_parse(const char *text, enum number_kind kind, uint64_t least, uint64_t most,
                    uint64_t *value);

struct number_rule {
    const char *name; /* of the option or operand, for the message */
    enum number_kind kind;
    uint64_t least;
    uint64_t most;
    const char *wanted; /* the range in words */
};

/* Like quantity_parse(), for text that may have spaces around it. Explains a failure. */
bool number_read(const char *text, const struct number_rule *rule, uint64_t *value,
                 struct sheaf_error *error);
bool port_read(const char *text, uint16_t *port, struct sheaf_error *error);

#endif
