/*
 * `sheaf switch --route` as it would be without writable headroom. Each port's driver is wrapped so
 * that a packet's buffer has a second owner when its headers are written. They then need a buffer
 * of their own, and the packet takes two slots.
 */
#include "api/links.h"
#include "link/link.h"
#include "program.h"
#include "switch/switch.h"
#include "wire/ip.h"

#define HEADERS_SIZE (ETHERNET_HEADER_SIZE + IPV4_HEADER_SIZE)

static struct session session;
static const struct link_driver *ring_driver;
static struct link_driver sharing_driver;

static void move_headers_out(struct pool *pool, struct chain *chain)
{
    struct store *shared = chain->head->store;
    const uint8_t *headers = chain->head->data;
    store_get(shared);
    chain_trim_front(pool, chain, HEADERS_SIZE);
    memcpy(must_have(chain_prepend(pool, chain, HEADERS_SIZE)), headers, HEADERS_SIZE);
    store_put(shared);
}

static void transmit(struct link_queue *link, struct packet_queue *queue)
{
    for (struct packet *packet = queue->head; packet; packet = packet->next) {
        if (packet->chain.head == packet->chain.tail && packet->chain.length > HEADERS_SIZE)
            move_headers_out(link->pool, &packet->chain);
    }
    ring_driver->transmit(link, queue);
}

/* Only rings take bursts. Here they lose that, since a burst has no buffers to share. */
static void wrap_new_ports(void *context)
{
    struct sheaf_timer *const *timer = context;
    for (struct sheaf_link *link = NULL; (link = stack_next_link(session.stack, link));) {
        struct link_queue *port = stack_link(link);
        if (!port->device->driver->reserve_burst)
            continue;
        ring_driver = port->device->driver;
        sharing_driver = *ring_driver;
        sharing_driver.transmit = transmit;
        sharing_driver.reserve_burst = NULL;
        port->device->driver = &sharing_driver;
        port->receive_burst = NULL;
    }
    sheaf_timer_set(*timer, sheaf_now() + MILLISECOND);
}

int main(int argc, char **argv)
{
    arguments_expect(argc, "ROUTES-FILE LINK LINK LINK");
    const struct switch_settings settings = {
        .is_router = true,
        .link_count = 3,
        .links = {argv[2], argv[3], argv[4]},
        .route_source_count = 1,
        .route_sources = &(struct route_source){argv[1], true},
    };
    const enum status status = session_begin(&session, 1024 * MIB);
    struct sheaf_timer *timer;
    if (status == STATUS_DONE) {
        must(sheaf_timer_new(session.loop, wrap_new_ports, &timer, &timer), "making a timer");
        sheaf_timer_set(timer, 0);
    }
    return (int)session_close(&session,
                              status == STATUS_DONE ? switch_run(&session, &settings) : status);
}
