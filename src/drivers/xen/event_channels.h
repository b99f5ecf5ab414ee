/* Binds and signals the event channels between a device and its peer, through libxenevtchn. */
#ifndef DRIVERS_XEN_EVENT_CHANNELS_H
#define DRIVERS_XEN_EVENT_CHANNELS_H

#include "drivers/netif/connection.h"
#include "drivers/xen/libraries.h"
#include "os/poller.h"

#define CHANNELS_MAX (2 * NETIF_QUEUES_MAX)

/* A zeroed one may be closed. */
struct channels {
    xenevtchn_handle *handle;
    struct poller *poller;
    struct poller_watch watch;
    uint32_t peer;
    size_t count;
    evtchn_port_t ports[CHANNELS_MAX]; /* by ring_channel(); a queue's two may be the same */
};

/* An event only ends the poller's sleep. */
int channels_open(struct channels *channels, struct poller *poller, uint32_t peer,
                  struct sheaf_error *error);
void channels_close(struct channels *channels);

/* Each adds the next channel: a port that the peer may bind, the peer's port, or the last again. */
bool channels_allocate_unbound(struct channels *channels);
bool channels_bind(struct channels *channels, uint32_t peer_port);
void channels_reuse_last(struct channels *channels);

void channels_unbind(struct channels *channels);
void channels_notify(const struct channels *channels, uint32_t channel);

#endif
