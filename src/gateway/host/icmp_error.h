/* Reads the ICMP errors that a host socket queues when it has IP_RECVERR or IPV6_RECVERR. */
#ifndef GATEWAY_HOST_ICMP_ERROR_H
#define GATEWAY_HOST_ICMP_ERROR_H

#include "gateway/host/socket.h"
#include "wire/icmp.h"

struct host_error {
    int error;    /* as stack_send_icmp_error() takes it, or 0 if it is not passed on */
    uint32_t mtu; /* with -EMSGSIZE; or with 0, if the host itself found a datagram too long */
    struct sheaf_address reporter;
    struct sheaf_endpoint destination; /* of the packet */
    uint8_t start[ICMP_HEADER_SIZE];   /* of what the socket was given to send */
};

/* Takes the oldest. False if there is none. */
bool host_error_take(int fd, struct host_error *taken);

/* The error's source address as the guest is to see it. */
struct sheaf_address host_error_reporter(const struct host_error *error,
                                         const struct network *network,
                                         const struct sheaf_address *apparent_destination);

#endif
