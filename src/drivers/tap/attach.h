/* Attaches to a TAP or TUN device and configures it, and explains how to cure each failure. */
#ifndef DRIVERS_TAP_ATTACH_H
#define DRIVERS_TAP_ATTACH_H

#include <net/if.h>

#include "link/link.h"
#include "os/error.h"

/* The descriptor never blocks, and each frame on it follows a little-endian virtio-net header. */
struct tap_device {
    int fd;
    uint32_t mtu;
    uint32_t queue_length; /* frames that wait for us before the kernel drops */
    bool bare_ip;
    bool udp_gso; /* the kernel takes large UDP frames from us; it sends none */
    char name[IF_NAMESIZE];
};

int tap_device_check_name(const char *name, struct sheaf_error *error);

/* A descriptor for TUNSETIFF, or a negated errno. */
int tap_device_open_unattached(struct sheaf_error *error);

/* Lets the kernel leave `offloads` (enum link_offload) to us. Never returns -EINVAL. */
int tap_device_open(struct tap_device *device, const char *name, bool bare_ip, unsigned offloads,
                    struct sheaf_error *error);

/* The same for a duplicate of `fd`, which is attached already. It leaves the sizes at 0. */
int tap_device_adopt(struct tap_device *device, int fd, const char *name, bool bare_ip,
                     unsigned offloads, struct sheaf_error *error);
void tap_device_close(struct tap_device *device);

#endif
