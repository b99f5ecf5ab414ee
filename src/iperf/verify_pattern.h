/* Makes and checks the bytes of --verify. Each depends on its offset, so misplaced data shows. */
#ifndef IPERF_VERIFY_PATTERN_H
#define IPERF_VERIFY_PATTERN_H

#include <stddef.h>
#include <stdint.h>

/* Writes the `length` bytes that start at `stream_offset`. Any alignment will do. */
void pattern_fill(void *buffer, size_t length, uint64_t stream_offset);

/* Returns how many leading bytes are right. */
size_t pattern_check(const void *buffer, size_t length, uint64_t stream_offset);

#endif
