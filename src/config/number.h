/* Numbers with units, as people type them. */
#ifndef CONFIG_NUMBER_H
#define CONFIG_NUMBER_H

#include <stdbool.h>
#include <stdint.h>

struct unit {
    const char *suffix; /* in any letter case; "" for a bare number; NULL ends a list */
    uint64_t scale;     /* up to 2^32 */
};

/*
 * Reads DIGITS[.DIGITS], any spaces, and one of `units`, which a zero may go without. The value is
 * rounded down. False if it is malformed, overflows or would vanish, or for a fraction of scale 1.
 */
bool quantity_parse(const char *text, const struct unit *units, uint64_t *value);

#endif
