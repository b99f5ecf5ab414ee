/*
 * What stands behind one of Sheaf's descriptors, like the kernel's open file: a socket or an epoll
 * set. Everything here needs the lock. Events are poll()'s bits.
 */
#ifndef PRELOAD_OBJECT_H
#define PRELOAD_OBJECT_H

#include <poll.h>

#include "base/list.h"

struct object;

struct object_calls {
    /* All that holds now on Sheaf's side, with POLLRDNORM, POLLWRNORM and POLLRDHUP. No effects. */
    unsigned (*readiness)(struct object *object);
    /* Optional. The last descriptor was closed; calls and requests may still hold references. */
    void (*unnamed)(struct object *object);
    /* The last reference is gone: close and free. It must not sleep, and may run in a handler. */
    void (*destroy)(struct object *object);
};

/* Embed it. */
struct object {
    const struct object_calls *calls;
    unsigned references;
    unsigned descriptors; /* each holds one of the references */
    struct list observers;
    int kernel_fd; /* after object_share_with_kernel(), our own copy of the descriptor; else -1 */
    bool kernel_stirred;
    struct sheaf_watch *kernel_watch;
    struct list_node sharing; /* among those that have a `kernel_fd` */
};

/* Hears of an object's changes. It may remove itself, and no other. */
struct observer {
    struct list_node node;
    void (*changed)(struct observer *observer, unsigned events);
    void (*gone)(struct observer *observer); /* needed unless the observer holds a reference */
};

/* With one reference, the caller's. An object that is only slept on needs no `calls`. */
void object_init(struct object *object, const struct object_calls *calls);

static inline void object_hold(struct object *object)
{
    object->references++;
}

void object_release(struct object *object);

/*
 * Wakes the sleepers, and is an edge for epoll sets that ask for one of `events`. Call it whenever
 * readiness may have grown, and for every arrival of data. With 0 it only wakes sleep_on().
 */
void object_changed(struct object *object, unsigned events);

/*
 * For a socket on the wildcard address, whose kernel socket `fd` receives too. From now on what
 * arrives there is a change of the object and part of its readiness. Returns 0 or -errno.
 */
int object_share_with_kernel(struct object *object, int fd);
void object_stop_sharing(struct object *object);

/* For all objects: at the program's end, and in the child of a fork, which touches none. */
void objects_stop_sharing(void);
void objects_after_fork(void);

/*
 * POLLIN, POLLRDNORM and POLLERR of `kernel_fd`, or 0 if there is none. It makes a system call only
 * if the loop has seen the descriptor stir, which may be 64 us late, or if `certain`.
 */
unsigned object_kernel_readiness(struct object *object, bool certain);

/* Of both sides. */
static inline unsigned object_readiness(struct object *object)
{
    const unsigned own = object->calls->readiness(object);
    return object->kernel_stirred ? own | object_kernel_readiness(object, false) : own;
}

#endif
