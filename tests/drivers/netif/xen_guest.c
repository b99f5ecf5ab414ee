/* Plays the hypervisor and xenstore for a backend. */
#include "drivers/netif/xen_guest.h"

#include <stdlib.h>

#include "drivers/netif/xenbus.h"

static struct guest *guest_of(struct transport *transport)
{
    return CONTAINER_OF(transport, struct guest, transport);
}

static uint8_t *page_of(const struct guest *guest, uint32_t grant)
{
    return grant < GUEST_PAGES ? guest->pages + grant * NETIF_PAGE : NULL;
}

static void write_key(struct transport *transport, const char *key, uint32_t value)
{
    (void)transport;
    if (strcmp(key, "multi-queue-max-queues") == 0)
        assert_int_equal(value, NETIF_QUEUES_MAX);
}

static const char *read_key(struct transport *transport, const char *key)
{
    static const char *const keys[][2] = {
        {"queue-0/tx-ring-ref", "0"}, {"queue-0/rx-ring-ref", "1"}, {"queue-1/tx-ring-ref", "2"},
        {"queue-1/rx-ring-ref", "3"}, {"tx-ring-ref", "0"},         {"rx-ring-ref", "1"},
        {"request-rx-copy", "1"},     {"feature-rx-notify", "1"},   {"feature-sg", "1"},
        {"feature-gso-tcpv4", "1"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++)
        if (strcmp(key, keys[i][0]) == 0)
            return keys[i][1];
    return strcmp(key, "multi-queue-num-queues") == 0 ? guest_of(transport)->queues_asked : NULL;
}

static const char *publish(struct transport *transport, enum netif_state state)
{
    (void)transport;
    (void)state;
    return NULL;
}

static const char *join(struct transport *transport)
{
    (void)transport;
    return NULL;
}

static void notify(struct transport *transport, uint32_t channel)
{
    assert_true(channel < 2 * GUEST_QUEUES);
    guest_of(transport)->events[channel]++;
}

static void disconnect(struct transport *transport, const char *reason)
{
    (void)transport;
    (void)reason;
}

static void destroy(struct transport *transport)
{
    free(guest_of(transport)->pages);
}

static bool map(struct grant_space *space, const uint32_t *references, size_t count, bool writable,
                uint8_t **pages)
{
    assert_true(count == 1 && writable && references[0] < GUEST_DATA_GRANT);
    pages[0] = page_of(CONTAINER_OF(space, struct guest, space), references[0]);
    return true;
}

static void copy(struct grant_space *space, struct grant_copy *copies, size_t count, bool to_peer)
{
    assert_in_range(count, 1, GRANT_COPIES_MAX);
    for (struct grant_copy *each = copies; each < copies + count; each++) {
        uint8_t *page = page_of(CONTAINER_OF(space, struct guest, space), each->reference);
        assert_in_range(each->offset + each->length, 1, NETIF_PAGE);
        each->failed = !page;
        if (page)
            memcpy(to_peer ? page + each->offset : each->bytes,
                   to_peer ? each->bytes : page + each->offset, each->length);
    }
}

static void destroy_space(struct grant_space *space)
{
    (void)space;
}

static void receive(void *upper, struct packet *packet)
{
    packet_queue_push(upper, packet);
}

static void changed(void *upper)
{
    (void)upper;
}

void guest_start(struct guest *guest, const char *queues)
{
    static const struct transport_calls calls = {write_key, read_key,   publish, join, notify,
                                                 NULL,      disconnect, destroy, NULL};
    static const struct grant_calls grants = {.map = map, .copy = copy, .destroy = destroy_space};
    static const struct link_upcalls upcalls = {.receive = receive, .changed = changed};
    const struct link_settings settings = {
        .scatter_gather = true, .segmentation = true, .checksum = true};
    *guest = (struct guest){.transport.calls = &calls,
                            .space = {.calls = &grants, .references = 1},
                            .queues_asked = queues,
                            .pages = aligned_alloc(NETIF_PAGE, GUEST_PAGES * NETIF_PAGE)};
    pool_fixture_init(&guest->pool_fixture);
    guest->counters = &guest->pool_fixture.runtime.counters;
    memcpy(page_of(guest, GUEST_DATA_GRANT), pattern_at(0),
           (GUEST_BUFFER_GRANT - GUEST_DATA_GRANT) * NETIF_PAGE);
    for (uint32_t queue = 0; queue < GUEST_QUEUES; queue++) {
        netif_tx_sring_t *tx = (void *)page_of(guest, 2 * queue);
        netif_rx_sring_t *rx = (void *)page_of(guest, 2 * queue + 1);
        SHARED_RING_INIT(tx);
        SHARED_RING_INIT(rx);
        FRONT_RING_INIT(&guest->tx[queue], tx, NETIF_PAGE);
        FRONT_RING_INIT(&guest->rx[queue], rx, NETIF_PAGE);
    }
    netif_init(&guest->netif, &guest->pool_fixture.pool, &guest->transport, NETIF_BACKEND,
               &settings, 0);
    guest->netif.link.upcalls = &upcalls;
    guest->netif.link.upper = &guest->received;
    netif_begin(&guest->netif, &guest->space);

    /* A guest may take any time to load its driver. */
    pool_fixture_advance(&guest->pool_fixture, 60 * SECOND);
    link_poll(&guest->netif.link, 1);
    netif_peer_changed(&guest->netif, XENBUS_CONNECTED);
}

void guest_finish(struct guest *guest)
{
    link_destroy(&guest->netif.link);
    packet_queue_drop(&guest->pool_fixture.pool, &guest->received, DROP_LINK_DOWN);
    assert_int_equal(guest->space.references, 0);
    pool_fixture_finish(&guest->pool_fixture);
}

void guest_request(struct guest *guest, size_t queue, uint32_t grant, unsigned offset,
                   unsigned size, unsigned flags)
{
    const RING_IDX index = guest->tx[queue].req_prod_pvt++;
    *RING_GET_REQUEST(&guest->tx[queue], index) = (netif_tx_request_t){
        grant, (uint16_t)offset, (uint16_t)flags, (uint16_t)index, (uint16_t)size};
}

static uint32_t buffer_grant(size_t queue, RING_IDX index)
{
    return GUEST_BUFFER_GRANT + (uint32_t)queue * RING_SLOTS + index % RING_SLOTS;
}

void guest_post(struct guest *guest, size_t queue, unsigned count, uint32_t grant)
{
    while (count-- > 0) {
        const RING_IDX index = guest->rx[queue].req_prod_pvt++;
        *RING_GET_REQUEST(&guest->rx[queue], index) = (netif_rx_request_t){
            .id = (uint16_t)index, .gref = grant ? grant : buffer_grant(queue, index)};
    }
}

unsigned guest_push(struct guest *guest, unsigned budget)
{
    for (size_t queue = 0; queue < GUEST_QUEUES; queue++) {
        RING_PUSH_REQUESTS(&guest->tx[queue]);
        RING_PUSH_REQUESTS(&guest->rx[queue]);
    }
    const unsigned work = link_poll(&guest->netif.link, budget);
    link_flush(&guest->netif.link);
    return work;
}

int guest_answer(struct guest *guest, size_t queue)
{
    netif_tx_front_ring_t *ring = &guest->tx[queue];
    assert_true(RING_HAS_UNCONSUMED_RESPONSES(ring));
    const RING_IDX index = ring->rsp_cons++;
    const netif_tx_response_t *response = RING_GET_RESPONSE(ring, index);
    assert_true(response->status == NETIF_RSP_NULL || response->id == (uint16_t)index);
    return response->status;
}

long guest_receive(struct guest *guest, size_t queue, uint8_t *bytes)
{
    netif_rx_front_ring_t *ring = &guest->rx[queue];
    const netif_rx_response_t *response;
    long length = 0;
    bool failed = false;
    do {
        assert_true(RING_HAS_UNCONSUMED_RESPONSES(ring));
        const RING_IDX index = ring->rsp_cons++;
        response = RING_GET_RESPONSE(ring, index);
        assert_int_equal(response->id, (uint16_t)index);
        failed |= response->status < 0;
        if (!failed)
            memcpy(bytes + length, page_of(guest, buffer_grant(queue, index)) + response->offset,
                   (size_t)response->status);
        length += response->status;
        ring->rsp_cons += (response->flags & NETRXF_extra_info) != 0;
    } while (response->flags & NETRXF_more_data);
    return failed ? -1 : length;
}
