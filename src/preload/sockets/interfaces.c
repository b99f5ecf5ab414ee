#include "preload/sockets/interfaces.h"

#include <ifaddrs.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "preload/launch/settings.h"
#include "preload/libc.h"
#include "preload/sockets/address.h"

static void write_name(unsigned number, char name[IF_NAMESIZE])
{
    snprintf(name, IF_NAMESIZE, "sheaf-link%u", (uint8_t)number);
}

static bool exists(unsigned number)
{
    return number >= 1 && number <= settings_get()->spec_count;
}

/* A loop link is no IFF_LOOPBACK, for which programs would pass over its addresses. */
bool interface_get(unsigned number, struct link_interface *interface)
{
    struct sheaf_error error;
    if (!exists(number) ||
        spec_parse(settings_get()->specs[number - 1], &interface->spec, &error) < 0)
        return false;
    write_name(number, interface->name);
    interface->index = LINK_SCOPE_BASE + number;
    interface->flags =
        IFF_UP | IFF_RUNNING | (interface->spec.kind == SPEC_TUN ? IFF_NOARP : IFF_BROADCAST);
    return true;
}

unsigned interface_number(const char *name)
{
    for (unsigned number = 1; exists(number); number++) {
        char own[IF_NAMESIZE];
        write_name(number, own);
        if (strncmp(own, name, IF_NAMESIZE) == 0)
            return number;
    }
    return 0;
}

struct interface_network interface_network(const struct link_interface *interface, size_t index)
{
    const struct spec_address *own = &interface->spec.addresses[index];
    struct interface_network network = {0};
    if (sheaf_address_is_ipv4(&own->address)) {
        const in_addr_t mask =
            htonl((uint32_t)(UINT64_C(0xffffffff00000000) >> own->prefix_length));
        network.own.ipv4 =
            (struct sockaddr_in){AF_INET, .sin_addr = address_to_ipv4(&own->address)};
        network.mask.ipv4 = (struct sockaddr_in){AF_INET, .sin_addr = {mask}};
        network.broadcast = network.own;
        network.broadcast.ipv4.sin_addr.s_addr |= ~mask;
        return network;
    }
    network.own.ipv6.sin6_family = network.mask.ipv6.sin6_family = AF_INET6;
    memcpy(&network.own.ipv6.sin6_addr, own->address.bytes, sizeof(struct in6_addr));
    if (IN6_IS_ADDR_LINKLOCAL(&network.own.ipv6.sin6_addr))
        network.own.ipv6.sin6_scope_id = interface->index;
    for (unsigned bit = 0; bit < own->prefix_length; bit++)
        network.mask.ipv6.sin6_addr.s6_addr[bit / 8] |= (uint8_t)(0x80U >> bit % 8);
    return network;
}

bool kernel_has_route(const struct sockaddr *address, socklen_t length)
{
    const int fd = REAL(socket)(address->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    const bool has_route = REAL(connect)(fd, address, length) == 0;
    REAL(close)(fd);
    return has_route;
}

/* ---- getifaddrs() ---- */

struct entry {
    struct ifaddrs entry;
    char name[IF_NAMESIZE];
    union {
        struct interface_network network;
        struct sockaddr_ll hardware;
    };
};

/* The program's list starts with a copy of libc's first entry, so that it leads to this block. */
struct address_list {
    struct ifaddrs first;
    struct ifaddrs *libcs;
    struct entry entries[];
};

/* Each link has an entry for its hardware address, and then one for each IP address. */
static void fill_entry(struct entry *each, const struct link_interface *interface, size_t position)
{
    memcpy(each->name, interface->name, sizeof each->name);
    each->entry = (struct ifaddrs){
        .ifa_name = each->name, .ifa_flags = interface->flags, .ifa_addr = &each->network.own.any};
    if (position) {
        each->network = interface_network(interface, position - 1);
        each->entry.ifa_netmask = &each->network.mask.any;
        if ((interface->flags & IFF_BROADCAST) && each->network.broadcast.any.sa_family)
            each->entry.ifa_broadaddr = &each->network.broadcast.any;
        return;
    }
    each->hardware = (struct sockaddr_ll){.sll_family = AF_PACKET,
                                          .sll_ifindex = (int)interface->index,
                                          .sll_hatype = ARPHRD_ETHER,
                                          .sll_halen = sizeof interface->spec.settings.mac.bytes};
    memcpy(each->hardware.sll_addr, interface->spec.settings.mac.bytes, each->hardware.sll_halen);
}

EXPORT int getifaddrs(struct ifaddrs **result)
{
    struct link_interface interface;
    size_t count = 0;
    if (REAL(getifaddrs)(result) < 0)
        return -1;
    if (!exists(1))
        return 0;
    for (unsigned number = 1; interface_get(number, &interface); number++)
        count += 1 + interface.spec.address_count;
    struct address_list *list = malloc(sizeof *list + count * sizeof *list->entries);
    if (!list) {
        REAL(freeifaddrs)(*result);
        return (int)libc_result(-ENOMEM);
    }
    /* Every network namespace has `lo`, so libc's list is not empty. */
    list->libcs = *result;
    list->first = **result;
    struct ifaddrs *last = *result = &list->first;
    while (last->ifa_next)
        last = last->ifa_next;
    struct entry *each = list->entries;
    for (unsigned number = 1; interface_get(number, &interface); number++) {
        for (size_t i = 0; i <= interface.spec.address_count; i++, each++) {
            fill_entry(each, &interface, i);
            last = last->ifa_next = &each->entry;
        }
    }
    return 0;
}

EXPORT void freeifaddrs(struct ifaddrs *first)
{
    if (!first || !exists(1)) {
        REAL(freeifaddrs)(first);
        return;
    }
    struct address_list *list = CONTAINER_OF(first, struct address_list, first);
    REAL(freeifaddrs)(list->libcs);
    free(list);
}

/* ---- Names and indices ---- */

EXPORT unsigned if_nametoindex(const char *name)
{
    const unsigned number = interface_number(name);
    return number ? LINK_SCOPE_BASE + number : REAL(if_nametoindex)(name);
}

EXPORT char *if_indextoname(unsigned index, char name[IF_NAMESIZE])
{
    if (!exists(index - LINK_SCOPE_BASE))
        return REAL(if_indextoname)(index, name);
    write_name(index - LINK_SCOPE_BASE, name);
    return name;
}

/* The array and its names are on libc's heap, for glibc's if_freenameindex(). */
EXPORT struct if_nameindex *if_nameindex(void)
{
    struct if_nameindex *all = REAL(if_nameindex)();
    size_t count = 0;
    while (all && all[count].if_index)
        count++;
    for (unsigned number = 1; all && exists(number); number++) {
        char name[IF_NAMESIZE];
        write_name(number, name);
        struct if_nameindex *longer = realloc(all, (count + 2) * sizeof *all);
        all = longer ? longer : all;
        if (!longer || !(all[count].if_name = strdup(name))) {
            /* NOLINTNEXTLINE(clang-analyzer-unix.MismatchedDeallocator): it only calls free() */
            if_freenameindex(all);
            errno = ENOBUFS;
            return NULL;
        }
        all[count++].if_index = LINK_SCOPE_BASE + number;
        all[count] = (struct if_nameindex){0};
    }
    return all;
}
