/* This module writes every frame that arrives at any node to a pcap file, in virtual time. */
#ifndef SIM_CAPTURE_H
#define SIM_CAPTURE_H

#include "sim/frame.h"

/* NULL on failure, after a line on stderr. */
struct capture *capture_open(const char *path);
void capture_frame(struct capture *capture, uint64_t time, const struct frame *frame);

/* False if writing failed, after a line on stderr. */
bool capture_close(struct capture *capture);

#endif
