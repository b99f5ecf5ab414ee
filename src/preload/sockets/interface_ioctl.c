/* Answers the ioctls of netdevice(7) that read an interface's settings, for the links. */
#include <net/if_arp.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "preload/libc.h"
#include "preload/sockets/address.h"
#include "preload/sockets/interfaces.h"

bool interfaces_serve(unsigned long request)
{
    return request == SIOCGIFCONF || request == SIOCGIFNAME || request == SIOCGIFINDEX ||
           request == SIOCGIFFLAGS || request == SIOCGIFMTU || request == SIOCGIFHWADDR ||
           request == SIOCGIFADDR || request == SIOCGIFDSTADDR || request == SIOCGIFNETMASK ||
           request == SIOCGIFBRDADDR;
}

/* Adds the IPv4 addresses that fit in `room` bytes. Without a buffer it counts all. */
static void append_addresses(struct ifconf *list, int room)
{
    struct link_interface interface;
    const int size = sizeof(struct ifreq);
    for (unsigned number = 1; interface_get(number, &interface); number++) {
        for (size_t i = 0; i < interface.spec.address_count; i++) {
            struct ifreq entry = {.ifr_addr = interface_network(&interface, i).own.any};
            if (entry.ifr_addr.sa_family != AF_INET ||
                (list->ifc_buf && list->ifc_len + size > room))
                continue;
            memcpy(entry.ifr_name, interface.name, sizeof entry.ifr_name);
            if (list->ifc_buf)
                memcpy(list->ifc_buf + list->ifc_len, &entry, sizeof entry);
            list->ifc_len += size;
        }
    }
}

static int mtu_of(int fd, const struct spec *spec)
{
    struct ifreq device = {0};
    if (spec->settings.mtu)
        return (int)spec->settings.mtu;
    snprintf(device.ifr_name, sizeof device.ifr_name, "%.*s", IF_NAMESIZE - 1, spec->name);
    if ((spec->kind == SPEC_TAP || spec->kind == SPEC_TUN) &&
        REAL(ioctl)(fd, SIOCGIFMTU, &device) == 0)
        return device.ifr_mtu;
    return spec->kind == SPEC_LOOP ? LINK_MTU_MAX : LINK_MTU_DEFAULT;
}

static int read_address(const struct link_interface *interface, unsigned long request,
                        struct ifreq *answer)
{
    for (size_t i = 0; i < interface->spec.address_count; i++) {
        const struct interface_network network = interface_network(interface, i);
        if (network.own.any.sa_family != AF_INET)
            continue;
        if (request == SIOCGIFNETMASK)
            answer->ifr_addr = network.mask.any;
        else
            answer->ifr_addr = request == SIOCGIFBRDADDR ? network.broadcast.any : network.own.any;
        return 0;
    }
    return -EADDRNOTAVAIL;
}

static int read_setting(int fd, unsigned long request, struct ifreq *answer)
{
    struct link_interface interface;
    const unsigned number = request == SIOCGIFNAME ? (unsigned)answer->ifr_ifindex - LINK_SCOPE_BASE
                                                   : interface_number(answer->ifr_name);
    if (!interface_get(number, &interface))
        return -ENODEV;
    switch (request) {
    case SIOCGIFNAME:
        strncpy(answer->ifr_name, interface.name, sizeof answer->ifr_name);
        return 0;
    case SIOCGIFINDEX:
        answer->ifr_ifindex = (int)interface.index;
        return 0;
    case SIOCGIFFLAGS:
        answer->ifr_flags = (short)interface.flags;
        return 0;
    case SIOCGIFMTU:
        answer->ifr_mtu = mtu_of(fd, &interface.spec);
        return 0;
    case SIOCGIFHWADDR:
        answer->ifr_hwaddr = (struct sockaddr){.sa_family = ARPHRD_ETHER};
        memcpy(answer->ifr_hwaddr.sa_data, interface.spec.settings.mac.bytes,
               sizeof interface.spec.settings.mac.bytes);
        return 0;
    default:
        return read_address(&interface, request, answer);
    }
}

static int list_addresses(int fd, void *argument)
{
    struct ifconf list;
    memcpy(&list, argument, sizeof list);
    const int room = list.ifc_len;
    if (REAL(ioctl)(fd, SIOCGIFCONF, &list) < 0)
        return -1;
    append_addresses(&list, room);
    memcpy(argument, &list, sizeof list);
    return 0;
}

/* The kernel goes first, and so checks the descriptor. The argument need not be aligned. */
int interfaces_ioctl(int fd, unsigned long request, void *argument)
{
    struct ifreq answer;
    if (argument && request == SIOCGIFCONF)
        return list_addresses(fd, argument);
    int result = REAL(ioctl)(fd, request, argument);
    if (!argument || result == 0 || errno != ENODEV)
        return result;
    memcpy(&answer, argument, sizeof answer);
    result = read_setting(fd, request, &answer);
    memcpy(argument, &answer, sizeof answer);
    return (int)libc_result(result);
}
