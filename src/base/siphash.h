/* This module computes SipHash-1-3 of whole words, for hash tables, sequence numbers and ports. */
#ifndef BASE_SIPHASH_H
#define BASE_SIPHASH_H

#include <stddef.h>
#include <stdint.h>

struct hash_key {
    uint64_t words[2];
};

uint64_t hash_words(const struct hash_key *key, const uint64_t *words, size_t count);

#endif
