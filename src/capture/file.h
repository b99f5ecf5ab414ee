/* Writes one capture to a file or a FIFO. */
#ifndef CAPTURE_FILE_H
#define CAPTURE_FILE_H

#include <sheaf/host.h>

#include <sys/stat.h>

#include "api/link_types.h"
#include "buf/packet.h"
#include "capture/pcap_writer.h"

/* What may wait for the reader of a FIFO. Past that, frames are dropped. */
#define CAPTURE_QUEUE_BYTES (16 * MIB)

struct capture_file {
    struct link_capture capture;
    struct list_node node;
    char *path;
    bool bare_ip;
    struct stat identity;
    int fd;
    struct sheaf_watch *watch; /* NULL for a regular file, which never keeps us waiting */
    struct pcap_writer *writer;
    bool waiting;     /* for room in the FIFO */
    bool stopped;     /* after a write that failed */
    bool incomplete;  /* it failed for another reason than its reader's exit */
    uint64_t dropped; /* frames */
    size_t frame_length;
    size_t queue_start;
    size_t queue_end;
    uint8_t frame[CAPTURE_FRAME_MAX];
    uint8_t queue[CAPTURE_QUEUE_BYTES];
};

/* Replaces what the file held. For a FIFO, it waits until there is a reader. */
int capture_file_open(struct sheaf_loop *loop, const char *path, bool bare_ip,
                      struct capture_file **file, struct sheaf_error *error);

/* Returns whether every frame was written. */
bool capture_file_close(struct capture_file *file);

#endif
