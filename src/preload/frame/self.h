/* What /proc/self/stat says of this process. */
#ifndef PRELOAD_FRAME_SELF_H
#define PRELOAD_FRAME_SELF_H

#include <stdbool.h>

struct self {
    char state; /* of the main thread: 'Z' once it has ended */
    long threads;
    char *arguments; /* the command line that ps shows */
    char *arguments_end;
};

/* False without /proc. It does not use the heap. */
bool self_read(struct self *self);

#endif
