/* Writes one capture in the pcap format, to a file or a FIFO. */
#ifndef CAPTURE_FILE_H
#define CAPTURE_FILE_H

#include <sheaf/host.h>

#include <pcap/pcap.h>
#include <sys/stat.h>

#include "api/link_types.h"
#include "buf/packet.h"
#include "os/dynamic_library.h"
#include "os/error.h"

#define CAPTURE_FRAME_MAX 262144 /* the most that readers take; no link's frames are as long */

/* What may wait for the reader of a FIFO. Past that, frames are dropped. */
#define CAPTURE_QUEUE_BYTES (16 * MIB)

/*
 * libpcap is loaded on first use. Debian's brings D-Bus and systemd's libraries with it, which
 * would cost every start some 2 ms and 1.5 MiB.
 */
struct libpcap {
    FUNCTION(pcap_open_dead_with_tstamp_precision);
    FUNCTION(pcap_close);
    FUNCTION(pcap_dump_fopen);
    FUNCTION(pcap_dump);
    FUNCTION(pcap_dump_close);
};

struct capture_file {
    struct link_capture capture;
    struct list_node node;
    char *path;
    bool bare_ip;
    struct stat identity;
    int fd;
    struct sheaf_watch *watch; /* NULL for a regular file, which never keeps us waiting */
    struct libpcap pcap;
    pcap_dumper_t *dumper; /* writes to `queue` */
    bool waiting;          /* for room in the FIFO */
    bool stopped;          /* after a write that failed */
    bool incomplete;       /* it failed for another reason than its reader's exit */
    uint64_t dropped;      /* frames */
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
