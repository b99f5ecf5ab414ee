#include "net/early_demux.h"

#include "net/internal.h"

static inline size_t read_plain_ipv4(const uint8_t *from, struct ip_header *header)
{
    uint8_t bytes[IPV4_HEADER_SIZE];
    memcpy(bytes, from, sizeof bytes);
    const bool is_plain = ipv4_header_size(bytes) == sizeof bytes && ipv4_parse(bytes, header) &&
                          !ip_is_fragment(&header->fragment) &&
                          ipv4_header_sum(bytes, sizeof bytes) == UINT16_MAX;
    return is_plain ? sizeof bytes : 0;
}

static inline size_t read_plain_ipv6(const uint8_t *from, struct ip_header *header)
{
    uint8_t bytes[IPV6_HEADER_SIZE];
    memcpy(bytes, from, sizeof bytes);
    return ipv6_parse(bytes, header) ? sizeof bytes : 0;
}

size_t net_read_plain_headers(const struct interface *interface, const struct chain *chain,
                              struct ip_header *header)
{
    const struct link_device *device = interface->link->device;
    const struct buf *head = chain->head;
    if (!head || head->length < ETHERNET_HEADER_SIZE + IPV6_HEADER_SIZE || device->bare_ip ||
        memcmp(head->data, &device->mac, sizeof device->mac) != 0)
        return 0;
    const uint16_t type = load16(head->data + ETHERNET_TYPE_OFFSET);
    size_t size = 0;
    if (type == ETHERNET_IPV4)
        size = read_plain_ipv4(head->data + ETHERNET_HEADER_SIZE, header);
    else if (type == ETHERNET_IPV6)
        size = read_plain_ipv6(head->data + ETHERNET_HEADER_SIZE, header);
    const size_t offset = ETHERNET_HEADER_SIZE + size;
    return size && offset + header->payload_length == chain->length ? offset : 0;
}

bool net_path_comes_from(const struct net_path *path, const struct interface *interface,
                         const struct link_queue *link)
{
    return path->generation == interface->net->generation && path->link == link &&
           !(interface->proxy && interface->proxy->takes) &&
           !interface_is_other_peer(interface, &path->remote);
}
