/*
 * The pcap format, as libpcap writes it. The library is loaded on first use: Debian's brings D-Bus
 * and systemd's libraries with it, which would cost every start some 2 ms and 1.5 MiB.
 */
#ifndef CAPTURE_FORMAT_H
#define CAPTURE_FORMAT_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "os/error.h"

#define CAPTURE_FRAME_MAX 262144 /* the most that readers take; no link's frames are as long */
#define CAPTURE_RECORD_OVERHEAD 16

struct capture_format;

/* Takes the stream, and writes the file's header to it. */
int capture_format_new(FILE *stream, bool bare_ip, struct capture_format **format,
                       struct sheaf_error *error);

/* Closes the stream. Accepts NULL. */
void capture_format_free(struct capture_format *format);

/* Writes a frame with the time of day. */
void capture_format_write(struct capture_format *format, const uint8_t *frame, size_t length);

#endif
