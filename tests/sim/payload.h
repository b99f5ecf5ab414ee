/*
 * This module generates the bytes that apps send. Any range can be made or checked by its offset.
 */
#ifndef SIM_PAYLOAD_H
#define SIM_PAYLOAD_H

#include <stddef.h>
#include <stdint.h>

void payload_fill(void *to, uint64_t offset, size_t length);

/* How many bytes are right before the first wrong one. */
size_t payload_match(const void *data, uint64_t offset, size_t length);

#endif
