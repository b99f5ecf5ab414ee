/* What all guests' datagrams share: the tables, and the host's ports. */
#include <errno.h>
#include <stdlib.h>

#include "gateway/datagram/state.h"

uint32_t hub_hash(const struct datagram_hub *hub, const void *owner,
                  const struct sheaf_endpoint *one, const struct sheaf_endpoint *other)
{
    uint64_t words[6] = {(uintptr_t)owner, one->port};
    memcpy(&words[2], one->address.bytes, sizeof one->address.bytes);
    if (other) {
        words[1] |= (uint64_t)other->port << 16;
        memcpy(&words[4], other->address.bytes, sizeof other->address.bytes);
    }
    return (uint32_t)hash_words(&hub->gateway->runtime.secret, words, other ? 6 : 4);
}

uint32_t hub_hash_port(const struct datagram_hub *hub, uint16_t port)
{
    const uint64_t word = port;
    return (uint32_t)hash_words(&hub->gateway->runtime.secret, &word, 1);
}

int datagram_hub_new(struct gateway *gateway, struct datagram_hub **hub)
{
    struct memory *memory = &gateway->runtime.memory;
    struct datagram_hub *made = calloc(1, sizeof *made);
    if (!made)
        return -ENOMEM;
    made->gateway = gateway;
    made->ports.limit = gateway_share_limit(gateway, HOST_PORTS_MAX);
    batch_init(&made->batch);
    if (table_init(&made->outlets, memory) < 0 || table_init(&made->by_guest, memory) < 0 ||
        table_init(&made->by_host, memory) < 0 || table_init(&made->by_port, memory) < 0) {
        datagram_hub_free(made);
        return -ENOMEM;
    }
    *hub = made;
    return 0;
}

void datagram_hub_free(struct datagram_hub *hub)
{
    if (!hub)
        return;
    intake_free(hub);
    table_destroy(&hub->by_port);
    table_destroy(&hub->by_host);
    table_destroy(&hub->by_guest);
    table_destroy(&hub->outlets);
    free(hub);
}

bool datagram_hub_reclaim(struct datagram_hub *hub)
{
    struct datagrams *richest = NULL;
    for (size_t i = 0; i < GUESTS_MAX; i++) {
        const struct guest *guest = hub->gateway->guests[i];
        struct datagrams *its = guest ? guest->datagrams : NULL;
        if (its && (!richest || its->outlet_ages.count > richest->outlet_ages.count))
            richest = its;
    }
    return richest && datagrams_reclaim(richest);
}
