#include "sim/datagrams.h"

#include <errno.h>
#include <string.h>

#include "sim/payload.h"

#define LISTENING_TIME (5 * SECOND)
#define BATCH 2

/* Its first byte is its index, which decides its length and the rest. */
static uint64_t origin(const struct exchange *exchange, size_t index)
{
    return exchange->plan.number * UINT64_C(7919) + index * 101;
}

static bool was_sent(const struct exchange *exchange, const struct sheaf_datagram *datagram)
{
    const uint8_t *bytes = datagram->data;
    for (size_t i = 0; i < exchange->sent; i++) {
        const size_t length = exchange->plan.lengths[i];
        if (length == datagram->length &&
            (length == 0 || (bytes[0] == i && payload_match(bytes + 1, origin(exchange, i),
                                                            length - 1) == length - 1)))
            return true;
    }
    return false;
}

static bool is_expected_error(const struct exchange_end *end, int error)
{
    const struct world *world = end->exchange->world;
    if (error == -EHOSTUNREACH)
        return world->disrupted_until != 0;
    if (error == -ENETUNREACH || error == -EADDRNOTAVAIL)
        return !end->port->link;
    return error >= 0 || error == -EAGAIN;
}

static void check_error(const struct exchange_end *end, int error)
{
    struct world *world = end->exchange->world;
    if (!is_expected_error(end, error) && !world->ending)
        world_fail(world, "%c: UDP: %s", end->node->name, strerror(-error));
}

static void send_one(struct exchange_end *end, void *data, size_t length)
{
    const struct exchange *exchange = end->exchange;
    struct sheaf_datagram datagram = {.data = data, .length = length};
    if (!exchange->plan.connected)
        datagram.peer = end->peer;
    const int result = sheaf_send_datagrams(end->socket, &datagram, 1);
    LOG(exchange->world, "%c sends a datagram of %zu: %d", end->node->name, length, result);
    check_error(end, result);
    end->accepted += result == 1;
}

static void take(struct exchange_end *end, const struct sheaf_datagram *datagram)
{
    struct exchange *exchange = end->exchange;
    end->received++;
    world_trace(exchange->world, datagram->length);
    if (!was_sent(exchange, datagram) || memcmp(&datagram->peer, &end->peer, sizeof end->peer))
        world_fail(exchange->world, "%c got a datagram of %zu bytes that was never sent",
                   end->node->name, datagram->length);
    else if (end == &exchange->echo)
        send_one(end, datagram->data, datagram->length);
}

static void handle_events(struct sheaf_socket *socket, unsigned events, void *context)
{
    static uint8_t buffers[BATCH][DATAGRAM_MAX];
    struct exchange_end *end = context;
    if (events & SHEAF_FAILED)
        check_error(end, sheaf_socket_error(socket));
    while (events & SHEAF_READABLE) {
        struct sheaf_datagram datagrams[BATCH];
        for (size_t i = 0; i < BATCH; i++)
            datagrams[i] = (struct sheaf_datagram){.data = buffers[i], .length = DATAGRAM_MAX};
        const int count = sheaf_recv_datagrams(socket, datagrams, BATCH);
        check_error(end, count);
        if (count == -EAGAIN || world_failed(end->exchange->world) || end->exchange->world->ending)
            return;
        for (int i = 0; i < count; i++)
            take(end, &datagrams[i]);
    }
}

/* In a world that harmed nothing, a datagram arrives unless a full queue counted its drop. */
static void check_arrivals(const struct exchange_end *from, const struct exchange_end *to)
{
    struct world *world = from->exchange->world;
    const uint64_t drops = node_counter(from->node, "drop.neighbour_full") +
                           node_counter(to->node, "drop.reassembly_full") +
                           node_counter(to->node, "drop.udp_full");
    if (!world->disrupted_until && !drops && to->received != from->accepted)
        world_fail(world, "%c got %zu of %zu datagrams", to->node->name, to->received,
                   from->accepted);
}

static void close_ends(struct alarm *alarm)
{
    struct exchange *exchange = CONTAINER_OF(alarm, struct exchange, alarm);
    check_arrivals(&exchange->sender, &exchange->echo);
    check_arrivals(&exchange->echo, &exchange->sender);
    sheaf_close(exchange->sender.socket);
    sheaf_close(exchange->echo.socket);
    exchange->world->unfinished--;
}

static void send_next(struct alarm *alarm)
{
    static uint8_t bytes[DATAGRAM_MAX + 1];
    struct exchange *exchange = CONTAINER_OF(alarm, struct exchange, alarm);
    const size_t index = exchange->sent++;
    bytes[0] = (uint8_t)index;
    payload_fill(bytes + 1, origin(exchange, index), exchange->plan.lengths[index]);
    send_one(&exchange->sender, bytes, exchange->plan.lengths[index]);
    world_note_progress(exchange->world);
    if (exchange->sent < exchange->plan.count)
        alarm_set(exchange->world, alarm, exchange->plan.gap, send_next);
    else
        alarm_set(exchange->world, alarm, LISTENING_TIME, close_ends);
}

static void open_end(struct exchange *exchange, struct exchange_end *end, const struct port *port)
{
    const struct exchange_plan *plan = &exchange->plan;
    end->exchange = exchange;
    end->node = port->node;
    end->port = port;
    end->peer =
        (struct sheaf_endpoint){plan->ipv6 ? port->peer->ipv6 : port->peer->ipv4, plan->number, 0};
    sheaf_socket_new(port->node->stack, SHEAF_UDP, &end->socket);
    must_have(end->socket);
    if (sheaf_bind(end->socket, &(struct sheaf_endpoint){.port = plan->number}) < 0 ||
        (plan->connected && sheaf_connect(end->socket, &end->peer) < 0))
        world_fail(exchange->world, "%c cannot open UDP port %u", port->node->name, plan->number);
    sheaf_socket_watch(end->socket, handle_events, end);
}

struct exchange *exchange_new(const struct exchange_plan *plan)
{
    struct world *world = plan->port->world;
    struct exchange *exchange = world_fixture(world, sizeof *exchange, NULL);
    exchange->world = world;
    exchange->plan = *plan;
    open_end(exchange, &exchange->sender, plan->port);
    open_end(exchange, &exchange->echo, plan->port->peer);
    world->unfinished++;
    alarm_set(world, &exchange->alarm, plan->gap, send_next);
    return exchange;
}
