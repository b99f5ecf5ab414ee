#include "drivers/tap/big_tcp.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>

#include "link/tcp_flow.h"
#include "wire/ethernet.h"
#include "wire/ip.h"
#include "wire/tcp.h"

#define LINUX_TTL 64

/* Most refusals are over at once. */
#define PAUSE_MIN MILLISECOND
#define PAUSE_MAX SECOND

static bool is_linux_at_least(unsigned long major, unsigned long minor)
{
    struct utsname system;
    char *rest;
    if (uname(&system))
        return false;
    const unsigned long running = strtoul(system.release, &rest, 10);
    return running > major ||
           (running == major && *rest == '.' && strtoul(rest + 1, NULL, 10) >= minor);
}

/*
 * Linux receives such a frame since 6.3, allocates it since 6.6, and cuts it for a NIC by 6.8. By
 * 7.1 it takes one of IPv6 without a jumbo payload option.
 */
void big_tcp_init(struct big_tcp *big_tcp, const struct tap_device *device, bool has_tso)
{
    struct ifreq request = {0};
    *big_tcp = (struct big_tcp){
        .allowed =
            has_tso && is_linux_at_least(6, 8) && !ioctl(device->fd, SIOCGIFHWADDR, &request),
        .allows_ipv6 = is_linux_at_least(7, 1),
        .bare_ip = device->bare_ip,
    };
    big_tcp->device_mac = mac_load((const uint8_t *)request.ifr_hwaddr.sa_data);
}

void big_tcp_observe(struct big_tcp *big_tcp, const struct packet *received)
{
    const size_t ip_start = big_tcp->bare_ip ? 0 : ETHERNET_HEADER_SIZE;
    uint8_t bytes[ETHERNET_HEADER_SIZE + IPV6_HEADER_SIZE];
    struct ip_header ip;
    if (!big_tcp->allowed || !chain_peek(&received->chain, 0, bytes, ip_start + IPV6_HEADER_SIZE))
        return;
    const bool is_ipv6 = big_tcp->allows_ipv6 && ipv6_parse(bytes + ip_start, &ip);
    if ((!is_ipv6 && !ipv4_parse(bytes + ip_start, &ip)) || ip.protocol != PROTOCOL_TCP ||
        ip.hop_limit != LINUX_TTL)
        return;
    if (big_tcp->bare_ip ||
        (load16(bytes + ETHERNET_TYPE_OFFSET) == (is_ipv6 ? ETHERNET_IPV6 : ETHERNET_IPV4) &&
         memcmp(bytes + MAC_SIZE, big_tcp->device_mac.bytes, MAC_SIZE) == 0))
        big_tcp->kernel[is_ipv6] = ip.source;
}

static size_t count_pieces(const struct chain *chain)
{
    size_t count = 0;
    for (const struct buf *buf = chain->head; buf; buf = buf->next)
        count++;
    return count;
}

static bool read_data(const struct big_tcp *big_tcp, const struct packet *packet,
                      struct tcp_flow_data *data)
{
    return packet && packet->checksum == CHECKSUM_PARTIAL &&
           tcp_flow_read_data(&packet->chain, big_tcp->bare_ip, data);
}

/* Where the MTU is large, so is a frame of one segment. */
static bool is_large(const struct packet *packet)
{
    return packet->segment_size || packet->chain.length > IP_LENGTH_MAX / 2;
}

static size_t segment_size(const struct packet *packet, const struct tcp_flow_data *data)
{
    return packet->segment_size ? packet->segment_size : data->segment.payload_size;
}

static bool is_for_kernel(const struct big_tcp *big_tcp, const struct tcp_flow_data *data)
{
    const struct ip_address *destination = &data->segment.key.destination;
    return !ip_is_unspecified(destination) &&
           ip_equal(destination, &big_tcp->kernel[!ip_is_v4(destination)]);
}

/* How many frames, from `head` on, can be one. `first` gains their flags. */
static size_t count_parts(const struct big_tcp *big_tcp, const struct packet *head,
                          struct tcp_flow_data *first, size_t pieces_max)
{
    size_t count = 1;
    size_t length = head->chain.length;
    size_t pieces = 1 + count_pieces(&head->chain);
    struct tcp_flow_data next;
    for (const struct packet *part = head->next;
         read_data(big_tcp, part, &next) &&
         segment_size(part, &next) <= segment_size(head, first) &&
         tcp_flow_continues(first, length, &next) &&
         (length += next.segment.payload_size) <= BIG_TCP_SIZE_MAX &&
         (pieces += count_pieces(&part->chain)) <= pieces_max;
         part = part->next, count++)
        first->headers[first->segment.tcp_start + TCP_FLAGS_OFFSET] |= next.segment.flags;
    return count;
}

struct packet *big_tcp_join(const struct big_tcp *big_tcp, struct pool *pool,
                            const struct packet_queue *queue, size_t pieces_max, size_t *parts)
{
    const struct packet *part = queue->head;
    struct tcp_flow_data first;
    if (!big_tcp->allowed || !part->next || pool->runtime->now < big_tcp->paused_until ||
        !is_large(part) || !read_data(big_tcp, part, &first) || !is_for_kernel(big_tcp, &first))
        return NULL;
    *parts = count_parts(big_tcp, part, &first, pieces_max);
    struct packet *joined =
        *parts > 1 ? packet_join(pool, part, *parts, first.segment.header_size) : NULL;
    if (!joined)
        return NULL;
    joined->segment_size = (uint16_t)segment_size(part, &first);
    /* The headers come from our copy, because a forwarded frame's sender may change its own. */
    const struct tcp_flow_segment *segment = &first.segment;
    const uint16_t seed =
        pseudo_header_sum(&segment->key.source, &segment->key.destination, PROTOCOL_TCP,
                          joined->chain.length - segment->tcp_start);
    tcp_flow_write_headers(&first, &joined->chain);
    memcpy(joined->chain.head->data + segment->tcp_start + TCP_CHECKSUM_OFFSET, &seed, sizeof seed);
    return joined;
}

void big_tcp_note_result(struct big_tcp *big_tcp, bool was_taken, uint64_t now)
{
    big_tcp->pause = was_taken ? 0 : MIN(MAX(2 * big_tcp->pause, PAUSE_MIN), PAUSE_MAX);
    big_tcp->paused_until = now + big_tcp->pause;
}
