/* A link on a TAP or TUN device of Linux. Each frame costs one system call and no copy of ours. */
#ifndef DRIVERS_TAP_TAP_H
#define DRIVERS_TAP_TAP_H

#include "api/links.h"
#include "os/error.h"
#include "os/poller.h"

/* A device that another process attached, possibly in a namespace that we cannot ask about it. */
struct tap_handover {
    int fd;                /* it is duplicated, and stays the caller's */
    uint32_t queue_length; /* its txqueuelen; 0 for the kernel's default */
};

/* Each queue of a multi-queue device is a link of its own, which gets only some of the flows. */
enum tap_queue {
    TAP_ONLY_QUEUE, /* any other device is refused with -EMEDIUMTYPE */
    TAP_FIRST_QUEUE,
    TAP_FURTHER_QUEUE,
};

struct tap_settings {
    const char *name;
    bool bare_ip;                        /* a TUN device */
    const struct tap_handover *handover; /* or NULL; with it, the link settings must give the MTU */
    enum tap_queue queue;
};

/*
 * Attaches to an existing device. The link is up on return. Its polls read the device only once
 * `poller` has found it readable, or after a write.
 */
int tap_link_open(struct pool *pool, struct poller *poller, const struct tap_settings *device,
                  const struct link_settings *settings, struct link_queue **link,
                  struct sheaf_error *error);

/* For this long, arriving frames cause no wake-up. It does nothing to a link of another kind. */
void tap_link_defer_wakeups(struct link_queue *link, uint64_t duration);

/* Ends that time early. */
void tap_link_resume_wakeups(struct link_queue *link);

#endif
