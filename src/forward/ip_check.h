/* A router checks each IP header before it forwards the packet (RFC 1812 5.2.2, RFC 8200). */
#ifndef FORWARD_IP_CHECK_H
#define FORWARD_IP_CHECK_H

#include "forward/frame.h"
#include "net/internal.h"

/* Checks the packets of one batch. These mostly have the source address of the one before. */
struct ip_checker {
    const struct interface *input;
    uint64_t good_source; /* of IPv4; more than any address at first */
};

static inline struct ip_checker ip_checker_for(const struct interface *input)
{
    return (struct ip_checker){input, UINT64_MAX};
}

/* RFC 3927 7 adds 169.254/16 to the martians of RFC 1812 5.3.7. */
static inline bool ipv4_is_routable(uint32_t address)
{
    const uint32_t first = address >> 24;
    return first != 0 && first != 127 && first < 224 && address >> 16 != 0xa9fe;
}

static inline bool ipv4_is_good_source(const struct interface *input, uint32_t source)
{
    LIST_EACH (node, &input->locals[false]) {
        if (source == ipv4_number(&local_of(node)->address) || source == local_of(node)->broadcast)
            return false;
    }
    return ipv4_is_routable(source);
}

static ALWAYS_INLINE enum verdict ipv4_check(struct ip_checker *checker, const struct frame *frame)
{
    const uint8_t *ip = frame->ip;
    const bool has_options = frame->ip_size != IPV4_HEADER_SIZE;
    const uint32_t source = load32(ip + IPV4_SOURCE_OFFSET);
    const uint32_t destination = load32(ip + IPV4_DESTINATION_OFFSET);
    /* A sum that is not 0 folds to 0xffff if that divides it, which one multiplication tells. */
    if (ip_version(ip) != 4 || ipv4_unfolded_sum(ip, frame->ip_size) % UINT16_MAX != 0)
        return VERDICT_LOCAL;
    if (!ipv4_is_routable(destination))
        return destination >> 28 == 0xe || destination == UINT32_MAX ? VERDICT_LOCAL
                                                                     : VERDICT_MARTIAN;
    if (source != checker->good_source && !ipv4_is_good_source(checker->input, source))
        return VERDICT_MARTIAN;
    checker->good_source = source;
    return !has_options && ip[IPV4_TTL_OFFSET] > 1 ? VERDICT_ROUTE : VERDICT_ROUTE_SLOW;
}

/* ::/64 holds the unspecified address, loopback, and the forms that embed IPv4. */
static inline enum verdict ipv6_check(const struct interface *input, const uint8_t *ip)
{
    const struct ip_address source = ip_load(ip + IPV6_SOURCE_OFFSET);
    const struct ip_address destination = ip_load(ip + IPV6_DESTINATION_OFFSET);
    if (ip_version(ip) != 6 || !interface_has_ipv6(input) || destination.bytes[0] == 0xff ||
        ip_is_link_local(&destination))
        return VERDICT_LOCAL;
    if (destination.words[0] == 0 || source.words[0] == 0 || source.bytes[0] == 0xff)
        return VERDICT_MARTIAN;
    LIST_EACH (node, &input->locals[true]) {
        if (ip_equal(&source, &local_of(node)->address))
            return VERDICT_MARTIAN;
    }
    return ip[IPV6_HOP_LIMIT_OFFSET] > 1 && ip[IPV6_NEXT_HEADER_OFFSET] != IPV6_HOP_BY_HOP &&
                   !ip_is_link_local(&source)
               ? VERDICT_ROUTE
               : VERDICT_ROUTE_SLOW;
}

/* Also takes any link padding off the frame's length. */
static ALWAYS_INLINE enum verdict ip_check(struct ip_checker *checker, struct frame *frame)
{
    const size_t length = frame->is_ipv6 ? IPV6_HEADER_SIZE + load16(frame->ip + IPV6_LENGTH_OFFSET)
                                         : load16(frame->ip + IPV4_LENGTH_OFFSET);
    if (length < frame->ip_size || frame->link_size + length > frame->length)
        return VERDICT_LOCAL;
    frame->length = (uint32_t)(frame->link_size + length);
    return frame->is_ipv6 ? ipv6_check(checker->input, frame->ip) : ipv4_check(checker, frame);
}

#endif
