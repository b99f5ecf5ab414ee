/*
 * The generator and the sink of the routing benchmark, in one thread. Each is a ring frontend. The
 * generator writes every frame anew, and the sink counts those that a router has dealt with.
 */
#include <sheaf/host.h>

#include <stdio.h>
#include <stdlib.h>

#include "api/links.h"
#include "api/stack.h"
#include "link/burst.h"
#include "link/link.h"
#include "program.h"
#include "wire/ethernet.h"
#include "wire/ip.h"

#define FRAME_SIZE 64
#define DESTINATIONS (1U << 18)
#define HOP_LIMIT 64
#define DISCARD_PORT 9
#define WARM_UP (200 * MILLISECOND)
#define LINK_TIMEOUT (10 * SECOND)
#define POLLS_PER_LOOK 256

static const struct mac_address router_mac = {{2, 0, 0, 0, 0, 1}};
static const uint8_t source[IPV4_ADDRESS_SIZE] = {192, 0, 2, 2};

static uint8_t destinations[DESTINATIONS][IPV4_ADDRESS_SIZE];
static const struct link_upcalls *stack_upcalls;
static struct pool *pool;
static struct packet_queue arrived;
static uint64_t delivered;

struct generator {
    struct link_queue *link;
    uint8_t model[FRAME_SIZE];
    uint32_t model_sum; /* of its IP header, which lacks the destination */
    uint64_t sent;
};

static void generator_init(struct generator *generator, struct sheaf_link *link)
{
    const struct ip_header header = {
        .source = ip_from_v4(source),
        .payload_length = FRAME_SIZE - ETHERNET_HEADER_SIZE - IPV4_HEADER_SIZE,
        .protocol = PROTOCOL_UDP,
        .hop_limit = HOP_LIMIT,
    };
    *generator = (struct generator){.link = stack_link(link)};
    uint8_t *ip = generator->model + ETHERNET_HEADER_SIZE;
    ethernet_set_destination(generator->model, &router_mac);
    ethernet_emit(generator->model, &generator->link->device->mac, ETHERNET_IPV4);
    ipv4_emit(&header, ip);
    store16(ip + IPV4_HEADER_SIZE, DISCARD_PORT);
    store16(ip + IPV4_HEADER_SIZE + 2, DISCARD_PORT);
    store16(ip + IPV4_HEADER_SIZE + 4, (uint16_t)header.payload_length);
    generator->model_sum = (uint16_t)~load16(ip + IPV4_CHECKSUM_OFFSET);
}

static void generate(struct generator *generator)
{
    struct dma_segment rooms[BURST_FRAMES];
    for (size_t i = 0; i < BURST_FRAMES; i++)
        rooms[i].length = FRAME_SIZE;
    const size_t count = link_reserve_burst(generator->link, rooms, BURST_FRAMES);
    for (size_t i = 0; i < count; i++) {
        const uint8_t *destination = destinations[(generator->sent + i) % DESTINATIONS];
        uint8_t *ip = rooms[i].data + ETHERNET_HEADER_SIZE;
        const uint64_t sum = (uint64_t)generator->model_sum + load32(destination);
        memcpy(rooms[i].data, generator->model, FRAME_SIZE);
        memcpy(ip + IPV4_DESTINATION_OFFSET, destination, IPV4_ADDRESS_SIZE);
        store16(ip + IPV4_CHECKSUM_OFFSET, (uint16_t)~checksum_fold(sum));
    }
    generator->sent += count;
    link_flush(generator->link);
}

static bool was_routed(const uint8_t ip[IPV4_HEADER_SIZE])
{
    return ip[IPV4_TTL_OFFSET] == HOP_LIMIT - 1 &&
           ipv4_header_sum(ip, IPV4_HEADER_SIZE) == UINT16_MAX;
}

static size_t receive_burst(void *upper, const struct dma_segment *frames, size_t count)
{
    (void)upper;
    size_t taken = 0;
    for (; taken < count && frames[taken].length == FRAME_SIZE; taken++)
        delivered += was_routed(frames[taken].data + ETHERNET_HEADER_SIZE);
    return taken;
}

/* Frames of any other length are the router's questions, which the stack answers. */
static void receive(void *upper, struct packet *packet)
{
    if (packet->chain.length == FRAME_SIZE)
        packet_queue_push(&arrived, packet);
    else
        stack_upcalls->receive(upper, packet);
}

static void sink(void)
{
    for (struct packet *packet; (packet = packet_queue_pop(&arrived));) {
        uint8_t ip[IPV4_HEADER_SIZE];
        delivered +=
            chain_peek(&packet->chain, ETHERNET_HEADER_SIZE, ip, sizeof ip) && was_routed(ip);
        packet_free(pool, packet);
    }
}

static struct sheaf_link *open_link(struct sheaf_loop *loop, struct sheaf_stack *stack,
                                    const char *spec)
{
    const uint64_t deadline = sheaf_now() + LINK_TIMEOUT;
    struct sheaf_link *link;
    struct sheaf_error error;
    if (sheaf_link_open(stack, spec, &link, &error) < 0)
        fail("%s", error.text);
    while (!sheaf_link_is_up(link)) {
        if (must(sheaf_loop_run(loop, deadline), "the loop") == 0)
            fail("the link did not come up");
    }
    return link;
}

/* Returns the time at which it stopped. */
static uint64_t run(struct sheaf_loop *loop, struct sheaf_stack *stack, struct generator *generator,
                    uint64_t end)
{
    uint64_t now;
    while ((now = sheaf_now()) < end) {
        for (unsigned i = 0; i < POLLS_PER_LOOK; i++) {
            generate(generator);
            must(sheaf_stack_poll(stack), "a poll");
            sink();
        }
        must(sheaf_loop_run(loop, 0), "the loop");
    }
    return now;
}

int main(int argc, char **argv)
{
    arguments_expect(argc, "SECONDS GENERATOR-SPEC SINK-SPEC DESTINATIONS-FILE IDLE-SPEC IDLERS");
    const uint64_t duration = argument_duration(argv[1]);
    FILE *file = fopen(argv[4], "re");
    if (!file || fread(destinations, sizeof destinations, 1, file) != 1)
        fail("%s does not hold %u IPv4 addresses", argv[4], DESTINATIONS);
    fclose(file);

    struct sheaf_loop *loop;
    struct sheaf_stack *stack;
    struct generator generator;
    must(sheaf_loop_new(&loop), "making a loop");
    must(sheaf_loop_new_stack(loop, NULL, &stack), "making a stack");
    pool = stack_pool(stack);

    /* Their loop stops once they have had their say, so they cost this end nothing. */
    struct sheaf_loop *idle_loop;
    must(sheaf_loop_new(&idle_loop), "making a loop");
    for (uint64_t i = argument_number(argv[6], UINT8_MAX); i > 0; i--) {
        struct sheaf_stack *idler;
        must(sheaf_loop_new_stack(idle_loop, NULL, &idler), "making a stack");
        open_link(idle_loop, idler, argv[5]);
    }
    while (must(sheaf_loop_run(idle_loop, sheaf_now() + 20 * MILLISECOND), "the loop") > 0)
        continue;

    struct link_queue *sink_link = stack_link(open_link(loop, stack, argv[3]));
    stack_upcalls = sink_link->upcalls;
    sink_link->upcalls =
        &(struct link_upcalls){.receive = receive, .changed = stack_upcalls->changed};
    sink_link->receive_burst = receive_burst;
    generator_init(&generator, open_link(loop, stack, argv[2]));

    const uint64_t start = run(loop, stack, &generator, sheaf_now() + WARM_UP);
    const uint64_t sent_before = generator.sent;
    delivered = 0;
    const uint64_t end = run(loop, stack, &generator, start + duration);
    report_rate("rate", delivered, end - start);
    report_rate("offered", generator.sent - sent_before, end - start);
    return 0;
}
