#include "drivers/xen/event_channels.h"

#include <errno.h>
#include <fcntl.h>

/* The kernel masks a port as it reports it. The rings are looked at after this. */
static void take_events(struct poller_watch *watch, unsigned events)
{
    (void)events;
    const struct channels *channels = CONTAINER_OF(watch, struct channels, watch);
    const xenevtchn_port_or_error_t port = xen.xenevtchn_pending(channels->handle);
    if (port >= 0)
        xen.xenevtchn_unmask(channels->handle, (evtchn_port_t)port);
}

int channels_open(struct channels *channels, struct poller *poller, uint32_t peer,
                  struct sheaf_error *error)
{
    *channels = (struct channels){.poller = poller, .watch.ready = take_events, .peer = peer};
    channels->handle = xen.xenevtchn_open(&xen.null_logger, 0);
    if (!channels->handle)
        return xen_explain_open_failure(error, "evtchn", "xen-evtchn");
    const int fd = xen.xenevtchn_fd(channels->handle);
    fcntl(fd, F_SETFL, O_NONBLOCK);
    const int result = poller_set(poller, &channels->watch, fd, POLLER_READABLE);
    return result < 0 ? error_set(error, result, "cannot watch /dev/xen/evtchn: %s; free memory",
                                  strerror(-result))
                      : 0;
}

void channels_close(struct channels *channels)
{
    poller_remove(channels->poller, &channels->watch);
    if (channels->handle)
        xen.xenevtchn_close(channels->handle);
}

static bool add(struct channels *channels, xenevtchn_port_or_error_t port)
{
    if (port >= 0)
        channels->ports[channels->count++] = (evtchn_port_t)port;
    return port >= 0;
}

bool channels_allocate_unbound(struct channels *channels)
{
    return add(channels, xen.xenevtchn_bind_unbound_port(channels->handle, channels->peer));
}

bool channels_bind(struct channels *channels, uint32_t peer_port)
{
    return add(channels,
               xen.xenevtchn_bind_interdomain(channels->handle, channels->peer, peer_port));
}

void channels_reuse_last(struct channels *channels)
{
    channels->ports[channels->count] = channels->ports[channels->count - 1];
    channels->count++;
}

void channels_unbind(struct channels *channels)
{
    for (size_t i = 0; i < channels->count; i++)
        if (i == 0 || channels->ports[i] != channels->ports[i - 1])
            xen.xenevtchn_unbind(channels->handle, channels->ports[i]);
    channels->count = 0;
}

void channels_notify(const struct channels *channels, uint32_t channel)
{
    xen.xenevtchn_notify(channels->handle, channels->ports[channel]);
}
