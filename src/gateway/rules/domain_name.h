/*
 * Checks and hashes domain names in text form: lower case, no final dot, and \DDD for every
 * byte of a label that is not a letter, digit, hyphen or underscore. So a dot always separates
 * labels, and the text is safe to show.
 */
#ifndef GATEWAY_RULES_DOMAIN_NAME_H
#define GATEWAY_RULES_DOMAIN_NAME_H

#include <stdbool.h>
#include <stdint.h>

#include "base/siphash.h"

#define NAME_LABEL_MAX 63
#define NAME_PLAIN_MAX 253
#define NAME_TEXT_SIZE 1024

static inline bool name_takes_unescaped(int byte)
{
    return (byte >= 'a' && byte <= 'z') || (byte >= '0' && byte <= '9') || byte == '-' ||
           byte == '_';
}

/* Whether a rule can spell it: nothing is escaped, and it could not be taken for an address. */
bool name_is_plain(const char *text);

/* Of any text that fits NAME_TEXT_SIZE. */
uint64_t name_hash(const struct hash_key *key, const char *text);

#endif
