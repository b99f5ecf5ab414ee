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
#define KEY_BIG_TCP "feature-big-tcp"
#define KEY_REVERSE_RING "reverse-tx-ring-ref"
#define KEY_OFFER_QUEUES "multi-queue-max-queues"
#define KEY_REQUEST_QUEUES "multi-queue-num-queues"

#define NO_RESOURCES "there is no memory or no grant for the rings"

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

static const char *read_key(struct netif *netif, const char *key)
{
    return netif->connection.transport->calls->read_key(netif->connection.transport, key);
}

/* Each step of the handshake returns false once it has recorded why the connection must end. */
static bool fail(struct netif *netif, const char *fault)
{
    return connection_fail(&netif->connection, fault);
}

static bool enter(struct netif *netif, enum netif_state state)
{
    struct transport *transport = netif->connection.transport;
    netif->state = state;
    return connection_check(&netif->connection, transport->calls->publish(transport, state));
}

/* The page whose grant the peer has put in `key`, or NULL. */
static uint8_t *map_ring(struct netif *netif, const char *key, size_t queue)
{
    struct grant_space *space = netif->connection.space;
    uint32_t reference;
    uint8_t *page;
    char buffer[KEY_SIZE];
    key = key_of_queue(buffer, key, queue, netif->queue_count);
    if (key_parse(read_key(netif, key), &reference) &&
        space->calls->map(space, &reference, 1, true, &page))
        return page;
    fail(netif, "the peer did not grant one of the required rings");
    return NULL;
}

static bool start_producer(struct netif *netif, const char *key)
{
    if (!tx_producer_start(&netif->producer, &netif->connection))
        return fail(netif, NO_RESOURCES);
    write_key(netif, key, netif->producer.ring_grant);
    return true;
}

static bool start_consumer(struct netif *netif, const char *key, size_t queue)
{
    uint8_t *page = map_ring(netif, key, queue);
    if (!page)
        return false;
    tx_consumer_start(&netif->consumers[queue], &netif->connection, page);
    netif->consumers[queue].ring.channel = ring_channel(queue, false);
    return true;
}

static bool start_rx_frontend(struct netif *netif)
{
    if (!key_is_on(netif->connection.transport, KEY_OFFER_COPY))
        return fail(netif, "the backend does not offer " KEY_OFFER_COPY);
    if (!rx_frontend_start(&netif->rx_frontend, &netif->connection))
        return fail(netif, NO_RESOURCES);
    write_key(netif, KEY_RX_RING, netif->rx_frontend.ring_grant);
    write_key(netif, KEY_REQUEST_COPY, 1);
    write_key(netif, KEY_RX_NOTIFY, 1);
    return true;
}

static bool start_rx_backend(struct netif *netif, size_t queue)
{
    struct transport *transport = netif->connection.transport;
    if (!key_is_on(transport, KEY_REQUEST_COPY) || !key_is_on(transport, KEY_RX_NOTIFY))
        return fail(netif, "the frontend must set " KEY_REQUEST_COPY " and " KEY_RX_NOTIFY);
    uint8_t *page = map_ring(netif, KEY_RX_RING, queue);
    if (!page)
        return false;
    struct rx_backend *backend = &netif->rx_backends[queue];
    backend->connection = &netif->connection;
    ring_attach(&backend->ring, page, false);
    backend->ring.channel = ring_channel(queue, true);

    /* Frames are packed into the frontend's pages, however they lie in ours. */
    netif->agreed.always_copies = true;
    struct dma_limits *limits = &netif->agreed.dma;
    if (limits->segments > 1)
        *limits = link_dma_limits(RING_SLOTS);
    return true;
}

/* A switch or a proxy passes data on in smaller pieces, and readers of captures refuse it. */
static bool wants_big_tcp(const struct netif *netif)
{
    return (link_offloads_for(&netif->settings) & LINK_TSO_IPV4) && !netif->device.is_switch_port &&
           !netif->device.is_proxy && !netif->link.capture;
}

static bool allows(const struct netif *netif, enum netif_extension extension)
{
    return (netif->extensions & extension) &&
           (extension == NETIF_REVERSE_RING || netif->connection.space->maps_whole_region) &&
           (extension != NETIF_BIG_TCP || wants_big_tcp(netif));
}

static bool agrees_on(struct netif *netif, enum netif_extension extension, const char *key)
{
    return allows(netif, extension) && key_is_on(netif->connection.transport, key);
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
    if (allows(netif, NETIF_BIG_TCP))
        write_key(netif, KEY_BIG_TCP, 1);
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
static bool agree(struct netif *netif, const char *runs_key)
{
    const struct link_settings *settings = &netif->settings;
    struct transport *transport = netif->connection.transport;
    uint32_t mtu = settings->mtu ? settings->mtu : LINK_MTU_DEFAULT;
    const char *text = read_key(netif, KEY_MTU);
    if (text) {
        if (!key_parse(text, &mtu) || mtu < LINK_MTU_MIN)
            return fail(netif, "the peer's MTU is not a number of at least 576");
        if (settings->mtu)
            mtu = MIN(mtu, settings->mtu);
    }
    const bool gather = settings->scatter_gather && key_is_on(transport, KEY_SCATTER_GATHER);
    const size_t frame_max = gather ? LINK_FRAME_MAX : NETIF_PAGE;
    const bool runs = agrees_on(netif, NETIF_RUN_SLOTS, runs_key);
    const bool big = runs && gather && agrees_on(netif, NETIF_BIG_TCP, KEY_BIG_TCP);
    const size_t total = big ? LINK_BIG_FRAME_MAX : frame_max;
    netif->connection.uses_runs = runs;
    netif->connection.uses_big_tcp = big;
    netif->link.rx_budget.frame_slots = connection_slots_for(&netif->connection, total);
    netif->agreed = (struct link_capabilities){
        .mtu = MIN(mtu, (uint32_t)frame_max - NETIF_FRAME_MIN),
        .offloads = agree_offloads(transport, settings->checksum, gather && settings->segmentation),
        .dma = {.segments = gather ? NETIF_SLOTS_SENT : 1,
                .segment_size = runs ? total : NETIF_PAGE,
                .boundary = runs ? 0 : NETIF_PAGE,
                .total = total},
    };
    return true;
}

static bool join(struct netif *netif)
{
    struct transport *transport = netif->connection.transport;
    return connection_check(&netif->connection, transport->calls->join(transport));
}

static bool frontend_offer_rings(struct netif *netif)
{
    const bool reverse = agrees_on(netif, NETIF_REVERSE_RING, KEY_OFFER_REVERSE);
    if (!agree(netif, KEY_OFFER_RUNS) || !start_producer(netif, KEY_TX_RING) ||
        (!reverse && !start_rx_frontend(netif)))
        return false;
    write_key(netif, KEY_REQUEST_REVERSE, reverse);
    write_key(netif, KEY_REQUEST_RUNS, netif->connection.uses_runs);
    advertise(netif);
    return enter(netif, XENBUS_CONNECTED);
}

static bool frontend_step(struct netif *netif, enum netif_state peer)
{
    if (netif->device.up)
        return (peer != XENBUS_INITIALISING && peer != XENBUS_INIT_WAIT) ||
               fail(netif, "the backend started over");
    if (peer == XENBUS_INIT_WAIT && netif->state == XENBUS_INITIALISING)
        return frontend_offer_rings(netif);
    if (peer != XENBUS_CONNECTED)
        return true;
    if (netif->state != XENBUS_CONNECTED)
        return fail(netif, "the backend connected before it had our rings");
    if (!join(netif) ||
        (!netif->rx_frontend.connection && !start_consumer(netif, KEY_REVERSE_RING, 0)))
        return false;
    link_set_up(&netif->device, &netif->agreed);
    return true;
}

static bool count_queues(struct netif *netif)
{
    const char *text = netif->copies ? read_key(netif, KEY_REQUEST_QUEUES) : NULL;
    uint32_t count = 1;
    if (text && (!key_parse(text, &count) || count == 0 || count > NETIF_QUEUES_MAX))
        return fail(netif, "the frontend asked for a number of queues that was not offered");
    netif->queue_count = count;
    return true;
}

static bool backend_step(struct netif *netif, enum netif_state peer)
{
    if (netif->state == XENBUS_CONNECTED)
        return peer != XENBUS_INITIALISING || fail(netif, "the frontend started over");
    if (peer != XENBUS_CONNECTED)
        return true;
    if (!agree(netif, KEY_REQUEST_RUNS) || !count_queues(netif) || !join(netif))
        return false;
    const bool reverse = agrees_on(netif, NETIF_REVERSE_RING, KEY_REQUEST_REVERSE);
    for (size_t queue = 0; queue < netif->queue_count; queue++) {
        if (!start_consumer(netif, KEY_TX_RING, queue) ||
            !(reverse ? start_producer(netif, KEY_REVERSE_RING) : start_rx_backend(netif, queue)))
            return false;
    }
    if (!enter(netif, XENBUS_CONNECTED))
        return false;
    link_set_up(&netif->device, &netif->agreed);
    return true;
}

void netif_begin(struct netif *netif, struct grant_space *space)
{
    netif->connection = (struct connection){.link = &netif->link,
                                            .transport = netif->connection.transport,
                                            .space = space,
                                            .trusts_checksums = netif->settings.checksum};
    netif->copies = space->calls->copy != NULL;
    link_await_peer(&netif->link);
    if (netif->role == NETIF_BACKEND) {
        advertise(netif);
        write_key(netif, KEY_OFFER_COPY, 1);
        write_key(netif, KEY_OFFER_REVERSE, allows(netif, NETIF_REVERSE_RING));
        write_key(netif, KEY_OFFER_RUNS, allows(netif, NETIF_RUN_SLOTS));
        if (netif->copies)
            write_key(netif, KEY_OFFER_QUEUES, NETIF_QUEUES_MAX);
    }
    if (!enter(netif, netif->role == NETIF_BACKEND ? XENBUS_INIT_WAIT : XENBUS_INITIALISING))
        netif_close(netif, netif->connection.fault);
}

void netif_peer_changed(struct netif *netif, enum netif_state peer)
{
    if (peer == XENBUS_CLOSING || peer == XENBUS_CLOSED)
        netif_hang_up(netif, "the peer closed the link");
    else if (!(netif->role == NETIF_BACKEND ? backend_step : frontend_step)(netif, peer))
        netif_close(netif, netif->connection.fault);
}
