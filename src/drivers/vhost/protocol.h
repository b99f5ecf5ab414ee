/* The vhost-user messages that a network backend handles. They are in the host's byte order. */
#ifndef DRIVERS_VHOST_PROTOCOL_H
#define DRIVERS_VHOST_PROTOCOL_H

#include <linux/vhost_types.h>
#include <stdint.h>

#define VHOST_VERSION 0x1U
#define VHOST_VERSION_MASK 0x3U
#define VHOST_REPLY 0x4U
#define VHOST_NEEDS_REPLY 0x8U

#define VHOST_REGIONS_MAX 8

/* In the number that comes with a ring's eventfd. */
#define VHOST_RING_INDEX_MASK 0xffU
#define VHOST_RING_NO_FD 0x100U

#define FEATURE(bit) (UINT64_C(1) << (bit))
#define VHOST_F_PROTOCOL_FEATURES 30
#define VHOST_F_IN_ORDER 35

enum vhost_protocol_feature {
    VHOST_PROTOCOL_MULTI_QUEUE = 0,
    VHOST_PROTOCOL_REPLY_ACK = 3,
    VHOST_PROTOCOL_NET_MTU = 4,
};

enum vhost_request {
    VHOST_GET_FEATURES = 1,
    VHOST_SET_FEATURES = 2,
    VHOST_SET_OWNER = 3,
    VHOST_RESET_OWNER = 4,
    VHOST_SET_MEM_TABLE = 5,
    VHOST_SET_VRING_NUM = 8,
    VHOST_SET_VRING_ADDR = 9,
    VHOST_SET_VRING_BASE = 10,
    VHOST_GET_VRING_BASE = 11,
    VHOST_SET_VRING_KICK = 12,
    VHOST_SET_VRING_CALL = 13,
    VHOST_SET_VRING_ERR = 14,
    VHOST_GET_PROTOCOL_FEATURES = 15,
    VHOST_SET_PROTOCOL_FEATURES = 16,
    VHOST_GET_QUEUE_NUM = 17,
    VHOST_SET_VRING_ENABLE = 18,
    VHOST_NET_SET_MTU = 20,
    VHOST_REQUEST_END,
};

struct vhost_header {
    uint32_t request;
    uint32_t flags;
    uint32_t size; /* of the payload */
};

struct vhost_region {
    uint64_t guest_address;
    uint64_t size;
    uint64_t frontend_address;
    uint64_t file_offset;
};

struct vhost_memory_table {
    uint32_t count;
    uint32_t padding;
    struct vhost_region regions[VHOST_REGIONS_MAX];
};

union vhost_payload {
    uint64_t number;
    struct vhost_vring_state state;
    struct vhost_vring_addr addresses; /* in the frontend's process, not the guest's */
    struct vhost_memory_table table;
};

#endif
