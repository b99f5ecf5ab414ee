/*
 * Records the frames of links in pcap files, for pcap= and --pcap. A file is opened when it is
 * first named, and links that name it again share it. After that it needs only the loop's system
 * calls, write, close and ppoll. SIGPIPE and SIGXFSZ must be ignored or blocked.
 */
#ifndef CAPTURE_CAPTURE_H
#define CAPTURE_CAPTURE_H

#include "os/error.h"
#include "process/log.h"

struct captures;

/* Makes pcap= work on the links of this loop's stacks. NULL without memory. */
struct captures *captures_new(struct sheaf_loop *loop);

/* Opens `path` now, for Ethernet links to come in a process that will lose its access to files. */
int captures_open(struct captures *captures, const char *path, struct sheaf_error *error);

/*
 * The same, and it records every link that is opened in the loop without a pcap= of its own.
 * `path` must last as long as `captures`.
 */
bool captures_record_all(struct captures *captures, const char *path, struct sheaf_error *error);

/*
 * From now on frames are written at the end of the loop's round, or once 64 KiB have gathered, and
 * not with a system call each. Only the loop's own thread may then record them.
 */
void captures_use_batches(struct captures *captures);

/*
 * After the stacks are freed, and before the loop. Accepts NULL. False if a file is incomplete,
 * which the user was told when it happened.
 */
bool captures_free(struct captures *captures);

#endif
