#include "net/icmp.h"

#include "buf/copy_out.h"
#include "net/nd.h"
#include "net/output.h"

bool icmp_rate_limit_take(const struct net *net, uint64_t *busy_until, unsigned rate,
                          unsigned burst)
{
    const uint64_t interval = SECOND / rate;
    const uint64_t now = net->runtime->now;
    const uint64_t next = MAX(*busy_until, now) + interval;
    if (next - now > burst * interval) {
        net_count(net, EVENT_ICMP_RATE_LIMITED);
        return false;
    }
    *busy_until = next;
    return true;
}

bool icmp_reply_path(const struct ip_info *ip_info, struct net_path *path)
{
    *path = (struct net_path){.remote = ip_info->source, .scope = ip_info->scope};
    if (!ip_is_multicast(&ip_info->destination) && !ip_info->forwarded)
        path->local = ip_info->destination;
    return net_path_resolve(ip_info->interface->net, path) == 0 && !path->non_unicast;
}

void icmp_set_checksum(const struct net *net, const struct ip_address *source,
                       const struct ip_address *destination, struct packet *packet)
{
    const uint64_t sum = (uint64_t)chain_checksum(net->pool, &packet->chain, 0) +
                         icmp_pseudo_sum(source, destination, packet->chain.length);
    const uint16_t checksum = (uint16_t)~checksum_fold(sum);
    memcpy(packet->chain.head->data + ICMP_CHECKSUM_OFFSET, &checksum, sizeof checksum);
}

void icmp_send(struct net *net, struct net_path *path, unsigned flags, struct packet *packet)
{
    icmp_set_checksum(net, &path->local, &path->remote, packet);
    net_output(net, path, ip_is_v4(&path->remote) ? PROTOCOL_ICMP : PROTOCOL_ICMPV6,
               NET_MAY_FRAGMENT | flags, packet);
}

static bool is_intact(const struct ip_info *ip_info, uint64_t sum, size_t length)
{
    sum += icmp_pseudo_sum(&ip_info->source, &ip_info->destination, length);
    return checksum_fold(sum) == UINT16_MAX;
}

/* RFC 1122 3.2.2.6: Record Route and Timestamp go back, so that they cover the round trip. */
static void send_reply_with_options(const struct ip_info *request, struct net_path *path,
                                    struct packet *packet)
{
    struct net *net = request->interface->net;
    const uint32_t address = ipv4_number(&path->local);
    const struct ipv4_hop passage = {address, address, ipv4_timestamp(net->runtime->now)};
    const struct ipv4_option_bytes options = ipv4_echo_options(request->header, &passage);
    if (options.length == 0) {
        icmp_send(net, path, 0, packet);
        return;
    }
    icmp_set_checksum(net, &path->local, &path->remote, packet);
    output_with_options(net, path, PROTOCOL_ICMP, &options, packet);
}

/* `header` is the copy of the request's first bytes. The rest goes back as it came. */
static void answer_echo(const struct ip_info *ip_info, uint8_t header[ICMP_HEADER_SIZE],
                        struct packet *packet)
{
    struct net *net = ip_info->interface->net;
    const bool is_ipv4 = ip_is_v4(&ip_info->source);
    const size_t length = packet->chain.length;
    struct net_path path;
    if (ip_info->nonlocal ||
        (ip_info->non_unicast && (is_ipv4 || !icmp_rate_allows(net, &net->icmp_busy_until)))) {
        packet_drop(net->pool, packet, DROP_ICMP_IGNORED);
        return;
    }
    if (!icmp_reply_path(ip_info, &path)) {
        packet_drop(net->pool, packet, DROP_NO_ROUTE);
        return;
    }
    /* Otherwise a ping flood keeps the link full, and sockets that wait for room never get any. */
    if (!link_backlog_is_short(path.link)) {
        packet_drop(net->pool, packet, DROP_LINK_FULL);
        return;
    }
    *packet = (struct packet){.chain = packet->chain};
    chain_trim_front(net->pool, &packet->chain, ICMP_HEADER_SIZE);
    uint8_t *bytes = NULL;
    if (!memory_is_tight(&net->runtime->memory) && chain_copy_out(net->pool, &packet->chain))
        bytes = chain_prepend(net->pool, &packet->chain, ICMP_HEADER_SIZE);
    if (!bytes) {
        packet_drop(net->pool, packet, DROP_NO_MEMORY);
        return;
    }
    memcpy(bytes, header, ICMP_HEADER_SIZE);
    if (!is_intact(ip_info, chain_checksum(net->pool, &packet->chain, 0), length)) {
        packet_drop(net->pool, packet, DROP_BAD_CHECKSUM);
        return;
    }
    memset(bytes, 0, ICMP_CHECKSUM_OFFSET + sizeof(uint16_t));
    bytes[0] = is_ipv4 ? ICMP4_ECHO_REPLY : ICMP6_ECHO_REPLY;
    if (is_ipv4 && ip_info->header_length > IPV4_HEADER_SIZE)
        send_reply_with_options(ip_info, &path, packet);
    else
        icmp_send(net, &path, 0, packet);
}

static bool is_for_discovery(const struct interface *interface, uint8_t type)
{
    if (type == ICMP6_ROUTER_SOLICITATION)
        return interface->router_handler != NULL;
    if (type == ICMP6_REDIRECT)
        return redirect_is_accepted_on(interface);
    return type >= ICMP6_ROUTER_ADVERTISEMENT && type <= ICMP6_NEIGHBOUR_ADVERTISEMENT;
}

static void dispatch(const struct inbound *inbound, const uint8_t *bytes, size_t length)
{
    struct pool *pool = inbound->ip_info.interface->net->pool;
    const bool is_ipv6 = !ip_is_v4(&inbound->ip_info.source);
    bool is_valid = true;
    uint32_t mtu = 0;
    const int error = icmp_error_parse(bytes, is_ipv6, &mtu);
    if (error < 0)
        is_valid = icmp_error_input(&inbound->ip_info, error, mtu, bytes, length);
    else if (is_ipv6 && is_for_discovery(inbound->ip_info.interface, bytes[0]))
        is_valid = nd_input(inbound, bytes, length);
    else if (is_ipv6 && bytes[0] == ICMP6_MLD_QUERY)
        is_valid = mld_input(inbound, bytes, length);
    else if (!is_ipv6 && bytes[0] == ICMP4_REDIRECT &&
             redirect_is_accepted_on(inbound->ip_info.interface))
        is_valid = redirect_input_ipv4(&inbound->ip_info, bytes, length);
    else
        packet_drop(pool, NULL, DROP_ICMP_IGNORED);
    if (!is_valid)
        packet_drop(pool, NULL, DROP_BAD_ICMP);
}

void icmp_input(const struct inbound *inbound, struct packet *packet)
{
    const struct ip_info *ip_info = &inbound->ip_info;
    struct net *net = ip_info->interface->net;
    const size_t length = packet->chain.length;
    uint8_t bytes[ICMP_MESSAGE_MAX];
    if (!chain_peek(&packet->chain, 0, bytes, ICMP_HEADER_SIZE)) {
        packet_drop(net->pool, packet, DROP_BAD_ICMP);
    } else if (bytes[0] == (ip_is_v4(&ip_info->source) ? ICMP4_ECHO : ICMP6_ECHO)) {
        if (!ip_info->nonlocal || ip_info->non_unicast || !net->datagram_handler)
            answer_echo(ip_info, bytes, packet);
        else if (is_intact(ip_info, chain_checksum(net->pool, &packet->chain, 0), length))
            net->datagram_handler->echo_request(net->datagram_handler, ip_info, packet);
        else
            packet_drop(net->pool, packet, DROP_BAD_CHECKSUM);
    } else if (length > sizeof bytes) {
        packet_drop(net->pool, packet, DROP_ICMP_IGNORED);
    } else {
        chain_peek(&packet->chain, 0, bytes, length);
        packet_free(net->pool, packet);
        if (is_intact(ip_info, net->runtime->checksum(bytes, length), length))
            dispatch(inbound, bytes, length);
        else
            packet_drop(net->pool, NULL, DROP_BAD_CHECKSUM);
    }
}
