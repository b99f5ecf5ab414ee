#include "drivers/netif/xenbus.h"

#include <stdio.h>

#define KEY_SCATTER_GATHER "feature-sg"
#define KEY_TSO_IPV4 "feature-gso-tcpv4"
#define KEY_TSO_IPV6 "feature-gso-tcpv6"
#define KEY_NO_CHECKSUM_IPV4 "feature-no-csum-offload"
#define KEY_CHECKSUM_IPV6 "feature-ipv6-csum-offload"
#define KEY_TX_RING "tx-ring-ref"
#define KEY_RX_RING "rx-ring-ref"
#define KEY_OFFER_COPY "feature-rx-copy"
#define KEY_REQUEST_COPY "request-rx-copy"
#define KEY_RX_NOTIFY "feature-rx-notify"
#define KEY_OFFER_REVERSE "feature-reverse-tx"
#define KEY_REQUEST_REVERSE "request-reverse-tx"
#define KEY_OFFER_RUNS "feature-run-slots"
#define KEY_REQUEST_RUNS "request-run-slots"
#define KEY_REVERSE_RING "reverse-tx-ring-ref"
#define KEY_OFFER_QUEUES "multi-queue-max-queues"
#define KEY_REQUEST_QUEUES "multi-queue-num-queues"

#define NO_RESOURCES "there is no memory or no grant for the rings"
#define BAD_RING "the peer did not grant one of the required rings"

bool key_parse(const char *text, uint32_t *value)
{
    if (!text || !*text)
        return false;
    uint64_t number = 0;
    for (; *text; text++) {
        if (*text < '0' || *text > '9')
            return false;
        number = number * 10 + (uint64_t)(*text - '0');
        if (number > UINT32_MAX)
            return false;
    }
    *value = (uint32_t)number;
    return true;
}

bool key_is_on(struct transport *transport, const char *key)
{
    uint32_t value;
    return key_parse(transport->calls->read_key(transport, key), &value) && value != 0;
}

const char *key_of_queue(char buffer[KEY_SIZE], const char *key, size_t queue, size_t count)
{
    if (count == 1)
        return key;
    (void)snprintf(buffer, KEY_SIZE, "queue-%u/%s", (unsigned)queue, key);
    return buffer;
}

static void write_key(struct netif *netif, const char *key, uint32_t value)
{
    netif->connection.transport->calls->write_key(netif->connection.transport, key, value);
}

static const char *enter(struct netif *netif, enum netif_state state)
{
    netif->state = state;
    return netif->connection.transport->calls->publish(netif->connection.transport, state);
}

/* The page whose grant the peer has put in `key`, or NULL. */
static uint8_t *map_ring(struct netif *netif, const char *key, size_t queue)
{
    struct transport *transport = netif->connection.transport;
    struct grant_space *space = netif->connection.space;
    uint32_t reference;
    uint8_t *page;
    char buffer[KEY_SIZE];
    key = key_of_queue(buffer, key, queue, netif->queue_count);
    if (!key_parse(transport->calls->read_key(transport, key), &reference) ||
        !space->calls->map(space, &reference, 1, true, &page))
        return NULL;
    return page;
}

static const char *start_producer(struct netif *netif, const char *key)
{
    if (!tx_producer_start(&netif->producer, &netif->connection))
        return NO_RESOURCES;
    write_key(netif, key, netif->producer.ring_grant);
    return NULL;
}

static const char *start_consumer(struct netif *netif, const char *key, size_t queue)
{
    uint8_t *page = map_ring(netif, key, queue);
    if (!page)
        return BAD_RING;
    if (!tx_consumer_start(&netif->consumers[queue], &netif->connection, page))
        return NO_RESOURCES;
    netif->consumers[queue].ring.channel = ring_channel(queue, false);
    return NULL;
}

static const char *start_rx_frontend(struct netif *netif)
{
    if (!key_is_on(netif->connection.transport, KEY_OFFER_COPY))
        return "the backend does not offer " KEY_OFFER_COPY;
    if (!rx_frontend_start(&netif->rx_frontend, &netif->connection))
        return NO_RESOURCES;
    write_key(netif, KEY_RX_RING, netif->rx_frontend.ring_grant);
    write_key(netif, KEY_REQUEST_COPY, 1);
    write_key(netif, KEY_RX_NOTIFY, 1);
    return NULL;
}

static const char *start_rx_backend(struct netif *netif, size_t queue)
{
    struct transport *transport = netif->connection.transport;
    if (!key_is_on(transport, KEY_REQUEST_COPY) || !key_is_on(transport, KEY_RX_NOTIFY))
        return "the frontend must set " KEY_REQUEST_COPY " and " KEY_RX_NOTIFY;
    uint8_t *page = map_ring(netif, KEY_RX_RING, queue);
    if (!page)
        return BAD_RING;
    struct rx_backend *backend = &netif->rx_backends[queue];
    backend->connection = &netif->connection;
    ring_attach(&backend->ring, page, false);
    backend->ring.channel = ring_channel(queue, true);

    /* Frames are packed into the frontend's pages, however they lie in ours. */
    netif->agreed.always_copies = true;
    struct dma_limits *limits = &netif->agreed.dma;
    if (limits->segments > 1)
        *limits = link_dma_limits(RING_SLOTS);
    return NULL;
}

static bool allows(const struct netif *netif, enum netif_extension extension)
{
    return (netif->extensions & extension) &&
           (extension != NETIF_RUN_SLOTS || netif->connection.space->offers_runs);
}

static bool agrees_on_reverse(struct netif *netif, const char *key)
{
    return allows(netif, NETIF_REVERSE_RING) && key_is_on(netif->connection.transport, key);
}

/* Tells the peer what we can receive. */
static void advertise(struct netif *netif)
{
    const struct link_settings *settings = &netif->settings;
    const bool large = link_offloads_for(settings) & LINK_TSO_IPV4;
    write_key(netif, KEY_SCATTER_GATHER, settings->scatter_gather);
    write_key(netif, KEY_TSO_IPV4, large);
    write_key(netif, KEY_TSO_IPV6, large);
    write_key(netif, KEY_NO_CHECKSUM_IPV4, !settings->checksum);
    write_key(netif, KEY_CHECKSUM_IPV6, settings->checksum);
    if (settings->mtu)
        write_key(netif, KEY_MTU, settings->mtu);
}

static unsigned agree_offloads(struct transport *transport, bool checksum, bool segmentation)
{
    unsigned offloads = 0;
    if (checksum && !key_is_on(transport, KEY_NO_CHECKSUM_IPV4)) {
        offloads |= LINK_CHECKSUM_IPV4;
        if (segmentation && key_is_on(transport, KEY_TSO_IPV4))
            offloads |= LINK_TSO_IPV4;
    }
    if (checksum && key_is_on(transport, KEY_CHECKSUM_IPV6)) {
        offloads |= LINK_CHECKSUM_IPV6;
        if (segmentation && key_is_on(transport, KEY_TSO_IPV6))
            offloads |= LINK_TSO_IPV6;
    }
    return offloads;
}

/* Works out what we may send. `runs_key` is the one with which the peer agrees to run slots. */
static const char *agree(struct netif *netif, const char *runs_key)
{
    const struct link_settings *settings = &netif->settings;
    struct transport *transport = netif->connection.transport;
    uint32_t mtu = settings->mtu ? settings->mtu : LINK_MTU_DEFAULT;
    const char *text = transport->calls->read_key(transport, KEY_MTU);
    if (text) {
        if (!key_parse(text, &mtu) || mtu < LINK_MTU_MIN)
            return "the peer's MTU is not a number of at least 576";
        if (settings->mtu)
            mtu = MIN(mtu, settings->mtu);
    }
    const bool gather = settings->scatter_gather && key_is_on(transport, KEY_SCATTER_GATHER);
    const size_t total = gather ? LINK_FRAME_MAX : NETIF_PAGE;
    const bool runs = allows(netif, NETIF_RUN_SLOTS) && key_is_on(transport, runs_key);
    netif->connection.uses_runs = runs;
    netif->agreed = (struct link_capabilities){
        .mtu = MIN(mtu, (uint32_t)total - NETIF_FRAME_MIN),
        .offloads = agree_offloads(transport, settings->checksum, gather && settings->segmentation),
        .dma = {.segments = gather ? NETIF_SLOTS_SENT : 1,
                .segment_size = runs ? total : NETIF_PAGE,
                .boundary = runs ? 0 : NETIF_PAGE,
                .total = total},
    };
    return NULL;
}

static const char *frontend_begin(struct netif *netif)
{
    return enter(netif, XENBUS_INITIALISING);
}

static const char *frontend_offer_rings(struct netif *netif)
{
    const bool reverse = agrees_on_reverse(netif, KEY_OFFER_REVERSE);
    const char *problem = agree(netif, KEY_OFFER_RUNS);
    if (!problem)
        problem = start_producer(netif, KEY_TX_RING);
    if (!problem && !reverse)
        problem = start_rx_frontend(netif);
    if (problem)
        return problem;
    write_key(netif, KEY_REQUEST_REVERSE, reverse);
    write_key(netif, KEY_REQUEST_RUNS, netif->connection.uses_runs);
    advertise(netif);
    return enter(netif, XENBUS_CONNECTED);
}

static const char *frontend_finish(struct netif *netif)
{
    struct transport *transport = netif->connection.transport;
    const char *problem = transport->calls->join(transport);
    if (!problem && !netif->rx_frontend.connection)
        problem = start_consumer(netif, KEY_REVERSE_RING, 0);
    if (!problem)
        link_set_up(&netif->device, &netif->agreed);
    return problem;
}

static const char *frontend_peer_changed(struct netif *netif, enum netif_state peer)
{
    if (netif->device.up)
        return peer == XENBUS_INITIALISING || peer == XENBUS_INIT_WAIT ? "the backend started over"
                                                                       : NULL;
    if (peer == XENBUS_INIT_WAIT && netif->state == XENBUS_INITIALISING)
        return frontend_offer_rings(netif);
    if (peer != XENBUS_CONNECTED)
        return NULL;
    return netif->state == XENBUS_CONNECTED ? frontend_finish(netif)
                                            : "the backend connected before it had our rings";
}

static const char *backend_begin(struct netif *netif)
{
    advertise(netif);
    write_key(netif, KEY_OFFER_COPY, 1);
    write_key(netif, KEY_OFFER_REVERSE, allows(netif, NETIF_REVERSE_RING));
    write_key(netif, KEY_OFFER_RUNS, allows(netif, NETIF_RUN_SLOTS));
    if (netif->copies)
        write_key(netif, KEY_OFFER_QUEUES, NETIF_QUEUES_MAX);
    return enter(netif, XENBUS_INIT_WAIT);
}

static const char *count_queues(struct netif *netif)
{
    struct transport *transport = netif->connection.transport;
    const char *text =
        netif->copies ? transport->calls->read_key(transport, KEY_REQUEST_QUEUES) : NULL;
    uint32_t count = 1;
    if (text && (!key_parse(text, &count) || count == 0 || count > NETIF_QUEUES_MAX))
        return "the frontend asked for a number of queues that was not offered";
    netif->queue_count = count;
    return NULL;
}

static const char *start_queue(struct netif *netif, size_t queue)
{
    const char *problem = start_consumer(netif, KEY_TX_RING, queue);
    if (problem)
        return problem;
    return agrees_on_reverse(netif, KEY_REQUEST_REVERSE) ? start_producer(netif, KEY_REVERSE_RING)
                                                         : start_rx_backend(netif, queue);
}

static const char *backend_connect(struct netif *netif)
{
    struct transport *transport = netif->connection.transport;
    const char *problem = agree(netif, KEY_REQUEST_RUNS);
    if (!problem)
        problem = count_queues(netif);
    if (!problem)
        problem = transport->calls->join(transport);
    for (size_t queue = 0; queue < netif->queue_count && !problem; queue++)
        problem = start_queue(netif, queue);
    if (!problem)
        problem = enter(netif, XENBUS_CONNECTED);
    if (!problem)
        link_set_up(&netif->device, &netif->agreed);
    return problem;
}

static const char *backend_peer_changed(struct netif *netif, enum netif_state peer)
{
    if (netif->state == XENBUS_CONNECTED)
        return peer == XENBUS_INITIALISING ? "the frontend started over" : NULL;
    return peer == XENBUS_CONNECTED ? backend_connect(netif) : NULL;
}

const struct netif_role netif_frontend = {frontend_begin, frontend_peer_changed};
const struct netif_role netif_backend = {backend_begin, backend_peer_changed};
