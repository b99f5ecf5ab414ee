/* Attaches to a TAP or TUN device and configures it, and explains how to cure each failure. */
#ifndef DRIVERS_TAP_ATTACH_H
#define DRIVERS_TAP_ATTACH_H

#include <net/if.h>

#include "drivers/tap/tap.h"

/* The descriptor never blocks, and each frame on it follows a little-endian virtio-net header. */
struct tap_device {
    int fd;
    uint32_t mtu;           /* 0 after a handover */
    uint32_t queue_length;  /* frames that wait for us before the kernel drops */
    unsigned long features; /* for TUNSETOFFLOAD, without those for UDP */
    bool bare_ip;
    bool udp_gso; /* the kernel takes and sends large UDP frames */
    char name[IF_NAMESIZE];
};

int tap_device_check_name(const char *name, struct sheaf_error *error);

/* A descriptor for TUNSETIFF, or a negated errno. */
int tap_device_open_unattached(struct sheaf_error *error);

/* Lets the kernel leave `offloads` (enum link_offload) to us. Never returns -EINVAL. */
int tap_device_open(struct tap_device *device, const struct tap_settings *tap, unsigned offloads,
                    struct sheaf_error *error);
void tap_device_close(struct tap_device *device);

/* For a device with `udp_gso`: whether the kernel may send large UDP frames, as it may at first. */
void tap_device_allow_udp_gso(const struct tap_device *device, bool is_allowed);

#endif
