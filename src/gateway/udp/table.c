/* Keeps the hash tables and the budget of host ports that all guests' UDP flows share. */
#include <errno.h>
#include <stdlib.h>

#include "gateway/udp/state.h"

/* For all guests together: Linux has 28,232 ephemeral ports, and the host needs some itself. */
#define HOST_PORTS_MAX 16384

uint32_t nat_hash(const struct nat_table *table, const void *nat, const struct sheaf_endpoint *one,
                  const struct sheaf_endpoint *other)
{
    uint64_t words[6] = {(uintptr_t)nat, one->port};
    memcpy(&words[2], one->address.bytes, sizeof one->address.bytes);
    if (other) {
        words[1] |= (uint64_t)other->port << 16;
        memcpy(&words[4], other->address.bytes, sizeof other->address.bytes);
    }
    return (uint32_t)hash_words(&table->gateway->secret, words, other ? 6 : 4);
}

uint32_t nat_hash_port(const struct nat_table *table, uint16_t port)
{
    const uint64_t word = port;
    return (uint32_t)hash_words(&table->gateway->secret, &word, 1);
}

int nat_table_new(struct gateway *gateway, struct nat_table **table)
{
    struct memory *memory = &gateway->memory;
    struct nat_table *made = calloc(1, sizeof *made);
    if (!made)
        return -ENOMEM;
    made->gateway = gateway;
    made->ports.limit = gateway_share_limit(gateway, HOST_PORTS_MAX);
    send_batch_init(&made->send_batch);
    if (table_init(&made->bindings, memory) < 0 || table_init(&made->by_guest, memory) < 0 ||
        table_init(&made->by_host, memory) < 0 || table_init(&made->by_port, memory) < 0) {
        nat_table_free(made);
        return -ENOMEM;
    }
    *table = made;
    return 0;
}

void nat_table_free(struct nat_table *table)
{
    if (!table)
        return;
    receive_batch_free(table);
    table_destroy(&table->by_port);
    table_destroy(&table->by_host);
    table_destroy(&table->by_guest);
    table_destroy(&table->bindings);
    free(table);
}
