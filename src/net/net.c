/* Creates and frees the network layer, and registers the transports. */
#include "net/internal.h"
#include "wire/prefix.h"

#define HASH_USE_SHIFT 56

struct net *net_new(struct pool *pool)
{
    struct memory *memory = &pool->runtime->memory;
    struct net *net = memory_allocate(memory, sizeof *net);
    if (!net)
        return NULL;
    net->pool = pool;
    net->runtime = pool->runtime;
    net->generation = 1;
    list_init(&net->destinations.by_age);
    if (table_init(&net->locals, memory) < 0 || table_init(&net->routes.table, memory) < 0 ||
        neighbour_table_init(net) < 0 || table_init(&net->destinations.table, memory) < 0 ||
        reassembly_init(net) < 0) {
        net_free(net);
        return NULL;
    }
    return net;
}

void net_free(struct net *net)
{
    if (!net)
        return;
    reassembly_destroy(net);
    destination_cache_destroy(net);
    table_destroy(&net->neighbours.table);
    table_destroy(&net->routes.table);
    table_destroy(&net->locals);
    memory_release(&net->runtime->memory, net, sizeof *net);
}

void net_set_transparent(struct net *net)
{
    net->is_transparent = true;
}

bool net_accepts_nonlocal(const struct net *net, const struct ip_address *address)
{
    return net->is_transparent && ip_is_host(address) && !ip_is_link_local(address);
}

bool net_awaits_neighbours(const struct net *net)
{
    return net->neighbours.queued_frames > 0;
}

void net_register(struct net *net, uint8_t protocol, const struct net_transport *transport,
                  void *context)
{
    struct transport_slot *slot = protocol == PROTOCOL_TCP ? &net->tcp : &net->udp;
    *slot = (struct transport_slot){transport, context};
}

uint64_t net_hash(const struct net *net, enum net_hash_use use, const struct ip_address *address,
                  uint64_t detail)
{
    const uint64_t words[] = {address->words[0], address->words[1],
                              (uint64_t)use << HASH_USE_SHIFT | detail};
    return hash_words(&net->runtime->secret, words, ARRAY_LENGTH(words));
}

uint64_t net_hash_pair(const struct net *net, enum net_hash_use use,
                       const struct ip_address *source, const struct ip_address *destination,
                       uint64_t detail)
{
    const uint64_t words[] = {source->words[0], source->words[1], destination->words[0],
                              destination->words[1], (uint64_t)use << HASH_USE_SHIFT | detail};
    return hash_words(&net->runtime->secret, words, ARRAY_LENGTH(words));
}
