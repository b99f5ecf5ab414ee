/* A vhost-user backend for one virtio-net device, such as QEMU's or DPDK's virtio-user. */
#ifndef DRIVERS_VHOST_VHOST_H
#define DRIVERS_VHOST_VHOST_H

#include "api/links.h"
#include "os/sigbus_guard.h"
#include "os/unix_connector.h"

/*
 * The link is up while a guest's driver runs the device. Without a `guard`, guest memory must be
 * sealed against shrinking.
 */
int vhost_link_open(struct pool *pool, struct poller *poller, struct guard *guard,
                    const struct unix_connector_settings *socket,
                    const struct link_settings *settings, struct link_queue **link,
                    struct sheaf_error *error);

/*
 * ---- Several stacks, which may run on different threads ----
 *
 * Each has a link of its own to the device. Of N links, number K serves the pairs of queues whose
 * number is K modulo N. While the guest runs none of those, it sends on another link's queue.
 */

/* Embed it. It is used only while a frontend has several pairs of queues. */
struct vhost_sharing {
    /* Called in any link's poll. vhost_link_control() is to follow soon. */
    void (*request_control)(struct vhost_sharing *sharing);
    /*
     * Called by vhost_link_control() while the links are down and no frame is borrowed: before a
     * frontend starts its first queue, to add links up to that many, and with 1 once it has gone.
     */
    void (*resize)(struct vhost_sharing *sharing, unsigned pairs);
};

void vhost_link_share(struct link_queue *first, struct vhost_sharing *sharing);

/* Serves the frontend's socket. No thread may be using any of the device's stacks. */
void vhost_link_control(struct link_queue *first);

/* For `resize`. NULL without memory. The links must be destroyed in the opposite order. */
struct link_queue *vhost_link_add(struct link_queue *first, struct pool *pool,
                                  struct poller *poller);

/*
 * For a link's steering. Once it frees the packet, `to` receives that frame in its next poll, in
 * place and unsteered. This cannot fail. The caller wakes the thread of `to`.
 */
void vhost_link_pass(struct link_queue *from, struct link_queue *to);

#endif
