/*
 * Writes the pcap format through libpcap. The library is loaded on first use: Debian's brings D-Bus
 * and systemd's libraries with it, which would cost every start some 2 ms and 1.5 MiB.
 */
#ifndef CAPTURE_PCAP_WRITER_H
#define CAPTURE_PCAP_WRITER_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "os/error.h"

#define CAPTURE_FRAME_MAX 262144 /* the most that readers take; no link's frames are as long */
#define CAPTURE_RECORD_OVERHEAD 16

struct pcap_writer;

/* Takes the stream, and writes the file's header to it. */
int pcap_writer_new(FILE *stream, bool bare_ip, struct pcap_writer **writer,
                    struct sheaf_error *error);

/* Closes the stream. Accepts NULL. */
void pcap_writer_free(struct pcap_writer *writer);

/* Writes a frame with the time of day. */
void pcap_writer_write(struct pcap_writer *writer, const uint8_t *frame, size_t length);

#endif
