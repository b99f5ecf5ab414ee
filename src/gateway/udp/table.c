/* Keeps the tables that all guests' UDP flows share, and sets each guest's limits and timeouts. */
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

int nat_table_start(struct gateway *gateway)
{
    struct memory *memory = &gateway->memory;
    struct nat_table *made = gateway->nat_table = calloc(1, sizeof *made);
    if (!made)
        return -ENOMEM;
    made->gateway = gateway;
    made->ports.limit = gateway_share_limit(gateway, HOST_PORTS_MAX);
    made->send_batch.work.run = send_batch_run;
    if (table_init(&made->bindings, memory) < 0 || table_init(&made->by_guest, memory) < 0 ||
        table_init(&made->by_host, memory) < 0 || table_init(&made->by_port, memory) < 0)
        return -ENOMEM;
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

/* ---- Limits and eviction ---- */

/* For each guest. */
#define BINDINGS_MAX 8192 /* or half of the descriptors that the process may have */
#define REFUSALS_MAX 1024

#define SHORT_LIFETIME (30 * SECOND)
#define LIFETIME (180 * SECOND)
#define PROTECTION (30 * SECOND)
#define REFUSAL_LIFETIME (2 * SECOND) /* from the verdict, however often it is used */

static void end_flow(struct expiry_list *list, struct expiry_entry *entry)
{
    (void)list;
    udp_flow_end(CONTAINER_OF(entry, struct udp_flow, expiry));
}

void nat_expiry_init(struct nat *nat)
{
    static const struct expiry_limits flows[UDP_FLOW_KIND_COUNT] = {
        [UDP_FLOW_OUTBOUND] = {UDP_FLOWS_MAX, SHORT_LIFETIME, LIFETIME, PROTECTION},
        /* Remote clients must not be able to block a published port by filling the table. */
        [UDP_FLOW_INBOUND] = {UDP_FLOWS_MAX, SHORT_LIFETIME, LIFETIME, 0},
        [UDP_FLOW_REFUSED] = {.count = REFUSALS_MAX, .short_lifetime = REFUSAL_LIFETIME},
    };
    for (size_t kind = 0; kind < UDP_FLOW_KIND_COUNT; kind++)
        expiry_list_init(&nat->flows[kind], &flows[kind], end_flow, nat->gateway->loop);
    /* The other half is for TCP, and for whoever opens a descriptor without asking for room. */
    const struct expiry_limits bindings = {
        .count = MIN(nat->gateway->descriptor_limit / 2, BINDINGS_MAX), .protection = PROTECTION};
    /* A binding has no timeout: it ends with its last flow. */
    expiry_list_init(&nat->bindings, &bindings, NULL, NULL);
}

bool nat_reclaim(struct nat *nat)
{
    struct expiry_entry *entry = expiry_list_victim(&nat->bindings, sheaf_now());
    struct nat_binding *binding = entry ? CONTAINER_OF(entry, struct nat_binding, expiry) : NULL;
    if (!binding || binding->is_held)
        return false;
    nat_binding_end(binding);
    return true;
}

bool nat_reserve_descriptor(struct nat *nat)
{
    while (!fair_share_has_room(&nat->gateway->descriptors, nat->guest->number)) {
        if (!nat_reclaim(nat))
            return false;
    }
    return true;
}

bool nat_table_reclaim(struct gateway *gateway)
{
    struct nat *largest = NULL;
    for (size_t i = 0; i < GUESTS_MAX; i++) {
        struct nat *its = gateway->guests[i] ? gateway->guests[i]->nat : NULL;
        if (its && (!largest || its->bindings.count > largest->bindings.count))
            largest = its;
    }
    return largest && nat_reclaim(largest);
}
