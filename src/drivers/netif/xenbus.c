#include "drivers/netif/xenbus.h"

#include "drivers/netif/features.h"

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
#define BAD_RING "the peer did not grant a ring that it must"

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
    rx_backend_start(&netif->rx_backends[queue], &netif->connection, page);
    netif->rx_backends[queue].ring.channel = ring_channel(queue, true);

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

/* Works out what we may send. `runs_key` is the one with which the peer agrees to run slots. */
static const char *agree(struct netif *netif, const char *runs_key)
{
    struct connection *connection = &netif->connection;
    struct dma_limits *limits = &netif->agreed.dma;
    const char *problem = features_agree(connection->transport, &netif->settings, &netif->agreed);
    connection->uses_runs =
        allows(netif, NETIF_RUN_SLOTS) && key_is_on(connection->transport, runs_key);
    if (connection->uses_runs) {
        limits->segment_size = limits->total;
        limits->boundary = 0;
    }
    return problem;
}

static const char *frontend_begin(struct netif *netif)
{
    return enter(netif, XENBUS_INITIALISING);
}

static const char *frontend_offer_rings(struct netif *netif)
{
    struct transport *transport = netif->connection.transport;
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
    features_advertise(transport, &netif->settings);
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
    features_advertise(netif->connection.transport, &netif->settings);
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
