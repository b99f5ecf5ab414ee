/* This module sends netlink requests to the kernel and reads their answers, on top of libmnl. */
#ifndef NETLINK_NETLINK_H
#define NETLINK_NETLINK_H

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>

#include "config/address.h"

#define NETLINK_ATTRIBUTE_TYPES 64

/* Room for a request, far more than any of ours needs. */
struct netlink_request {
    struct nlmsghdr header;
    uint8_t body[256];
};

/* A message's attributes by type, NULL where it has none. They point into the message. */
struct netlink_attributes {
    const struct nlattr *of[NETLINK_ATTRIBUTE_TYPES];
};

/* Gets the `size` bytes of a message that start with its family header. */
typedef void netlink_handler(const void *payload, size_t size, void *context);

static inline uint8_t netlink_domain(enum family family)
{
    return family == FAMILY_IPV4 ? AF_INET : AF_INET6;
}

/* For a protocol such as NETLINK_ROUTE. On failure it returns NULL and sets errno. */
static inline struct mnl_socket *netlink_open(int protocol)
{
    return mnl_socket_open2(protocol, SOCK_CLOEXEC);
}

static inline void netlink_close(struct mnl_socket *netlink)
{
    if (netlink)
        mnl_socket_close(netlink);
}

/*
 * Starts a message with its family header, such as a struct rtmsg. Add attributes to the result
 * with mnl_attr_put() and its like. It lasts until the end of the enclosing block.
 */
#define NETLINK_REQUEST(type, flags, header) \
    netlink_begin(&(struct netlink_request){0}, type, flags, &(header), sizeof(header))

/* `zeroed` must be so, since libmnl before 1.0.5 does not clear the padding of attributes. */
struct nlmsghdr *netlink_begin(struct netlink_request *zeroed, uint16_t type, uint16_t flags,
                               const void *family_header, size_t size);

/* Adds 4 bytes for an IPv4 address, and 16 for an IPv6 one. */
void netlink_put_address(struct nlmsghdr *request, uint16_t type,
                         const struct sheaf_address *address);

/*
 * Sends a request and gives each message of the answer to `handler`, which may be NULL. It does not
 * wait, since the kernel answers while it takes the request. Returns 0 or -errno.
 */
int netlink_transact(const struct mnl_socket *netlink, const struct nlmsghdr *request,
                     netlink_handler *handler, void *context);

/* Reads the attributes that follow a header, of the `size` bytes at `start`. */
struct netlink_attributes netlink_parse(const void *start, size_t header_size, size_t size);

/* Both give zero for an attribute that is NULL or has the wrong size. */
struct sheaf_address netlink_get_address(const struct nlattr *attribute);
uint32_t netlink_get_u32(const struct nlattr *attribute);

#endif
