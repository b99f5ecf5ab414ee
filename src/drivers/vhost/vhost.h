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

#endif
