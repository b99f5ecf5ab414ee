#include "netns/guest_namespace.h"

#include <net/if.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

void guest_namespace_send(int channel, int tap, const char *name)
{
    struct control_payload payload = {.descriptors = {.count = 1, .fds = {tap}}};
    struct descriptors *descriptors = &payload.descriptors;
    const int sock_diag = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (sock_diag >= 0)
        descriptors->fds[descriptors->count++] = sock_diag;
    /* Any socket of the namespace answers for its devices. */
    struct ifreq request = {0};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    if (ioctl(sock_diag, SIOCGIFTXQLEN, &request) == 0)
        payload.number = request.ifr_qlen;
    control_send_ready(channel, &payload);
    descriptors_close(descriptors);
}

int guest_namespace_receive(struct guest_namespace *namespace, int channel, const char *sender,
                            struct sheaf_error *error)
{
    struct control_payload payload;
    const int result = control_await_ready(channel, sender, &payload, error);
    if (result < 0)
        return result;
    const int *fds = payload.descriptors.fds;
    *namespace = (struct guest_namespace){
        .tap = {.fd = fds[0], .queue_length = (uint32_t)payload.number},
        .sock_diag = payload.descriptors.count > 1 ? mnl_socket_fdopen(fds[1]) : NULL,
    };
    return 0;
}

void guest_namespace_close(struct guest_namespace *namespace)
{
    if (namespace->tap.fd < 0)
        return;
    close(namespace->tap.fd);
    netlink_close(namespace->sock_diag);
}
