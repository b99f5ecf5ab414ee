/* Requests to the kernel's routing socket, and their answers. */
#ifndef GATEWAY_NETLINK_H
#define GATEWAY_NETLINK_H

#include <linux/rtnetlink.h>

#include "gateway/network.h"

/* Far longer than any request. */
struct netlink_request {
    struct nlmsghdr header;
    uint8_t body[256];
};

typedef void netlink_reader(const struct nlmsghdr *message, void *context);

/* Returns the descriptor, or -errno. */
int netlink_open(void);

struct netlink_request netlink_begin(uint16_t type, uint16_t flags, const void *subject,
                                     size_t size);
void netlink_put(struct netlink_request *request, uint16_t type, const void *data, size_t size);
void netlink_put_address(struct netlink_request *request, uint16_t type,
                         const struct sheaf_address *address);

/* Gives each message of the answer to `read`, which may be NULL. Returns 0 or -errno. */
int netlink_ask(int netlink, const struct netlink_request *request, netlink_reader *read,
                void *context);

/* AF_INET or AF_INET6. */
uint8_t netlink_domain(enum family family);

struct sheaf_address netlink_address_in(const struct rtattr *attribute);
uint32_t netlink_number_in(const struct rtattr *attribute);

#endif
