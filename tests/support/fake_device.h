/* This helper plays a device such as TAP, which copies a frame to the places that it is offered. */
#ifndef TESTS_SUPPORT_FAKE_DEVICE_H
#define TESTS_SUPPORT_FAKE_DEVICE_H

#include "link/direct_rx.h"

/* Returns what direct_rx_complete() does. */
struct packet *fake_device_read(struct direct_rx *direct_rx, const uint8_t *frame, size_t length);

#endif
