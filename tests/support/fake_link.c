#include "support/fake_link.h"

#include "link/flow_dissector.h"
#include "support/check.h"
#include "support/fake_device.h"

static void check_within_capabilities(const struct link_queue *link, const struct packet *packet)
{
    const unsigned offloads = link->device->caps.offloads;
    assert_true(link->device->up);
    assert_null(chain_audit(&packet->chain));
    assert_in_range(packet->chain.length, 1, link->device->caps.dma.total);
    if (packet->checksum == CHECKSUM_PARTIAL)
        assert_true(offloads & (packet->is_ipv6 ? LINK_CHECKSUM_IPV6 : LINK_CHECKSUM_IPV4));
    if (packet->segment_size) {
        assert_int_equal(packet->checksum, CHECKSUM_PARTIAL);
        assert_true(offloads & (packet->is_ipv6 ? LINK_TSO_IPV6 : LINK_TSO_IPV4));
    } else {
        const size_t header = link->device->bare_ip ? 0 : frame_link_header_size(&packet->chain);
        assert_true(packet->chain.length <= link->device->caps.mtu + header);
    }
}

static void fake_transmit(struct link_queue *link, struct packet_queue *queue)
{
    struct fake_link *fake = CONTAINER_OF(link, struct fake_link, link);
    fake->transmits++;
    for (; queue->head && fake->room; fake->room--) {
        check_within_capabilities(link, queue->head);
        packet_queue_push(&fake->sent, packet_queue_pop(queue));
    }
}

static struct packet *read_as_device(struct fake_link *fake, struct packet *packet)
{
    static uint8_t frame[LINK_FRAME_MAX];
    const size_t length = packet->chain.length;
    chain_peek(&packet->chain, 0, frame, length);
    packet_free(fake->link.pool, packet);
    return fake_device_read(&fake->direct_rx, frame, length);
}

static unsigned fake_poll(struct link_queue *link, unsigned budget)
{
    struct fake_link *fake = CONTAINER_OF(link, struct fake_link, link);
    unsigned count = 0;
    for (; count < budget && fake->arriving.head; count++) {
        struct packet *packet = packet_queue_pop(&fake->arriving);
        if (link->device->has_direct_rx)
            packet = read_as_device(fake, packet);
        if (packet)
            link_deliver(link, packet);
    }
    link->has_more = fake->arriving.head != NULL;
    return count;
}

static bool fake_prepare_sleep(struct link_queue *link)
{
    return !CONTAINER_OF(link, struct fake_link, link)->arriving.head;
}

static void fake_destroy(struct link_queue *link)
{
    struct fake_link *fake = CONTAINER_OF(link, struct fake_link, link);
    fake_link_discard(fake);
    direct_rx_destroy(&fake->direct_rx);
    packet_queue_drop(link->pool, &fake->arriving, DROP_LINK_DOWN);
}

void fake_link_init(struct fake_link *fake, struct pool *pool, uint32_t mtu, unsigned offloads)
{
    static const struct link_driver driver = {.transmit = fake_transmit,
                                              .poll = fake_poll,
                                              .prepare_sleep = fake_prepare_sleep,
                                              .destroy = fake_destroy};
    const struct link_capabilities caps = {
        .mtu = mtu,
        .offloads = offloads,
        .dma = {.segments = 64, .segment_size = LINK_FRAME_MAX, .total = LINK_FRAME_MAX}};
    *fake = (struct fake_link){.room = SIZE_MAX};
    link_init(&fake->link, &fake->device, &driver, pool, &(struct link_settings){.mtu = mtu});
    link_set_up(fake->link.device, &caps);
}

size_t fake_link_discard(struct fake_link *fake)
{
    const size_t count = fake->sent.count;
    while (fake->sent.head)
        packet_free(fake->link.pool, packet_queue_pop(&fake->sent));
    return count;
}
