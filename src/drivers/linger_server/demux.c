#include "drivers/linger_server/demux.h"

#include "wire/ethernet.h"
#include "wire/icmp.h"
#include "wire/ip.h"

#define PORTS_SIZE 4

struct flow {
    struct table_node entry;
    struct list_node node;
    struct flow_owner *owner;
    struct tcp_flow_key key;
};

int demux_init(struct demux *demux, struct runtime *runtime)
{
    demux->runtime = runtime;
    demux->key = (struct hash_key){{runtime_random(runtime), runtime_random(runtime)}};
    return table_init(&demux->table, &runtime->memory);
}

static uint32_t hash_of(const struct demux *demux, const struct tcp_flow_key *key)
{
    uint64_t words[3] = {0, 0, (uint64_t)key->source_port << 16 | key->destination_port};
    memcpy(words, key->source.bytes, sizeof key->source.bytes);
    return (uint32_t)hash_words(&demux->key, words, ARRAY_LENGTH(words));
}

static void remove_all(struct demux *demux, struct list *flows)
{
    for (struct list_node *node; (node = list_pop(flows));) {
        struct flow *flow = CONTAINER_OF(node, struct flow, node);
        table_remove(&demux->table, &flow->entry);
        memory_release(&demux->runtime->memory, flow, sizeof *flow);
    }
}

void flow_owner_init(struct flow_owner *owner)
{
    list_init(&owner->flows);
    list_init(&owner->incoming);
}

void flow_owner_clear(struct demux *demux, struct flow_owner *owner)
{
    remove_all(demux, &owner->flows);
    remove_all(demux, &owner->incoming);
}

void flow_owner_add_list(struct demux *demux, struct flow_owner *owner,
                         const struct linger_flow_list *list)
{
    for (size_t i = 0; i < MIN(list->count, LINGER_KEYS_MAX); i++) {
        struct flow *flow = memory_allocate(&demux->runtime->memory, sizeof *flow);
        if (!flow)
            break;
        flow->owner = owner;
        flow->key = list->keys[i];
        table_insert(&demux->table, &flow->entry, hash_of(demux, &flow->key));
        list_append(&owner->incoming, &flow->node);
    }
    if (!list->is_last)
        return;
    remove_all(demux, &owner->flows);
    for (struct list_node *node; (node = list_pop(&owner->incoming));)
        list_append(&owner->flows, node);
}

void demux_mark_ports(const struct demux *demux, uint8_t ports[LINGER_PORT_BYTES])
{
    for (const struct table_node *node = NULL; (node = table_walk(&demux->table, node));) {
        const uint16_t port = CONTAINER_OF(node, struct flow, entry)->key.destination_port;
        ports[port / 8] |= (uint8_t)(1U << port % 8);
    }
}

static struct flow_owner *find_owner(const struct demux *demux, const struct tcp_flow_key *key)
{
    struct table_node *node = table_find(&demux->table, hash_of(demux, key));
    for (; node; node = table_find_next(node)) {
        const struct flow *flow = CONTAINER_OF(node, struct flow, entry);
        if (tcp_flow_key_equal(&flow->key, key))
            return flow->owner;
    }
    return NULL;
}

/* Returns where the payload starts, or 0 unless it is a whole packet or a first fragment. */
static size_t read_ip(const struct chain *frame, size_t start, struct ip_header *ip)
{
    uint8_t bytes[IPV6_HEADER_SIZE];
    if (!chain_peek(frame, start, bytes, IPV4_HEADER_SIZE))
        return 0;
    if (ipv4_parse(bytes, ip))
        return ip->fragment.offset ? 0 : start + ipv4_header_size(bytes);
    const bool is_ipv6 = chain_peek(frame, start, bytes, sizeof bytes) && ipv6_parse(bytes, ip);
    return is_ipv6 ? start + IPV6_HEADER_SIZE : 0;
}

/* Every stack needs ARP, peer status and ICMP, but only one of them may answer a ping. */
enum frame_recipient demux_classify(const struct demux *demux, const struct chain *frame,
                                    bool bare_ip, struct flow_owner **owner)
{
    uint8_t bytes[PORTS_SIZE];
    struct ip_header ip;
    if (!bare_ip && chain_peek(frame, ETHERNET_TYPE_OFFSET, bytes, sizeof(uint16_t)) &&
        (load16(bytes) == ETHERNET_ARP || load16(bytes) == ETHERNET_EXPERIMENTAL))
        return FRAME_FOR_ALL;
    const size_t start = read_ip(frame, bare_ip ? 0 : ETHERNET_HEADER_SIZE, &ip);
    if (!start || !chain_peek(frame, start, bytes, sizeof bytes))
        return FRAME_FOR_ACTIVE;
    if (ip.protocol == PROTOCOL_ICMP || ip.protocol == PROTOCOL_ICMPV6) {
        const uint8_t echo = ip.protocol == PROTOCOL_ICMP ? ICMP4_ECHO : ICMP6_ECHO;
        return bytes[0] == echo ? FRAME_FOR_ACTIVE : FRAME_FOR_ALL;
    }
    const struct tcp_flow_key key = {ip.source, ip.destination, load16(bytes), load16(bytes + 2)};
    *owner = ip.protocol == PROTOCOL_TCP ? find_owner(demux, &key) : NULL;
    return *owner ? FRAME_FOR_OWNER : FRAME_FOR_ACTIVE;
}
