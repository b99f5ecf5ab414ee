/*
 * The generator and the sinks of the routing benchmarks, in one thread. Each is a ring frontend.
 * The generator writes every frame anew, and the sinks count those that a switch has dealt with.
 */
#include <sheaf/host.h>

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "api/links.h"
#include "api/stack.h"
#include "event/loop.h"
#include "link/burst.h"
#include "link/link.h"
#include "program.h"
#include "wire/ethernet.h"
#include "wire/ip.h"

#define FRAME_SIZE 64
#define DESTINATIONS (1U << 18)
#define HOP_LIMIT 64
#define DISCARD_PORT 9
#define WARM_UP (100 * MILLISECOND)
#define LINK_TIMEOUT (10 * SECOND)
#define POLLS_PER_LOOK 256
#define SINKS_MAX 64

/* What the file of destinations holds. Each value is the size of one. */
enum kind {
    KIND_IPV4 = IPV4_ADDRESS_SIZE,
    KIND_MAC = MAC_SIZE,
    KIND_IPV6 = 8, /* the upper half of an address */
};

static const struct mac_address router_mac = {{2, 0, 0, 0, 0, 1}};
static const uint8_t source4[IPV4_ADDRESS_SIZE] = {192, 0, 2, 2};
static const struct ip_address source6 = {.bytes = {0x20, 0x01, 0x0d, 0xb8, 0, 1, [15] = 2}};

static uint8_t destinations[DESTINATIONS * KIND_IPV6];
static enum kind kind;
static const struct link_upcalls *stack_upcalls;
static uint64_t delivered;

struct load {
    struct sheaf_loop *loop;
    struct link_queue *link; /* the generator's */
    uint8_t model[FRAME_SIZE];
    uint32_t model_sum; /* of its IPv4 header, which lacks the destination */
    uint64_t sent;
    size_t sink_count;
    struct sheaf_stack *stacks[SINKS_MAX]; /* one for each sink; the first has the generator too */
    struct link_queue *sinks[SINKS_MAX];
};

static void read_destinations(const char *path)
{
    FILE *file = fopen(path, "re");
    kind = file ? (enum kind)fread(destinations, DESTINATIONS, KIND_IPV6, file) : 0;
    if (kind != KIND_IPV4 && kind != KIND_MAC && kind != KIND_IPV6)
        fail("%s does not hold %u addresses", path, DESTINATIONS);
    fclose(file);
}

/* ---- The generator ---- */

static void make_model(struct load *load)
{
    const bool is_ipv6 = kind == KIND_IPV6;
    const size_t size = is_ipv6 ? IPV6_HEADER_SIZE : IPV4_HEADER_SIZE;
    const struct ip_header header = {
        .source = is_ipv6 ? source6 : ip_from_v4(source4),
        .destination.bytes[15] = is_ipv6,
        .payload_length = FRAME_SIZE - ETHERNET_HEADER_SIZE - size,
        .protocol = PROTOCOL_UDP,
        .hop_limit = HOP_LIMIT,
    };
    uint8_t *ip = load->model + ETHERNET_HEADER_SIZE;
    ethernet_set_destination(load->model, &router_mac);
    ethernet_emit(load->model, &load->link->device->mac, is_ipv6 ? ETHERNET_IPV6 : ETHERNET_IPV4);
    (is_ipv6 ? ipv6_emit : ipv4_emit)(&header, ip);
    store16(ip + size, DISCARD_PORT);
    store16(ip + size + 2, DISCARD_PORT);
    store16(ip + size + 4, (uint16_t)header.payload_length);
    load->model_sum = (uint16_t)~load16(ip + IPV4_CHECKSUM_OFFSET);
}

static ALWAYS_INLINE void write_frames(const struct load *load, enum kind size,
                                       const struct dma_segment *rooms, size_t count)
{
    const uint64_t first = load->sent;
    for (size_t i = 0; i < count; i++) {
        const uint8_t *destination = destinations + (first + i) % DESTINATIONS * size;
        uint8_t *frame = memcpy(rooms[i].data, load->model, FRAME_SIZE);
        uint8_t *ip = frame + ETHERNET_HEADER_SIZE;
        if (size != KIND_IPV4) {
            memcpy(size == KIND_MAC ? frame : ip + IPV6_DESTINATION_OFFSET, destination, size);
            continue;
        }
        const uint64_t sum = (uint64_t)load->model_sum + load32(destination);
        memcpy(ip + IPV4_DESTINATION_OFFSET, destination, size);
        store16(ip + IPV4_CHECKSUM_OFFSET, (uint16_t)~checksum_fold(sum));
    }
}

static void generate(struct load *load)
{
    static struct dma_segment rooms[BURST_FRAMES];
    for (size_t i = 0; !rooms[BURST_FRAMES - 1].length; i++)
        rooms[i].length = FRAME_SIZE;
    const size_t count = link_reserve_burst(load->link, rooms, BURST_FRAMES);
    if (kind == KIND_IPV4)
        write_frames(load, KIND_IPV4, rooms, count);
    else if (kind == KIND_IPV6)
        write_frames(load, KIND_IPV6, rooms, count);
    else
        write_frames(load, KIND_MAC, rooms, count);
    load->sent += count;
    link_flush(load->link);
}

/* ---- The sinks ---- */

static inline bool was_forwarded(const uint8_t *ip)
{
    if (kind == KIND_IPV6)
        return ip[IPV6_HOP_LIMIT_OFFSET] == HOP_LIMIT - 1;
    return ip[IPV4_TTL_OFFSET] == HOP_LIMIT - (kind == KIND_IPV4) &&
           ipv4_header_sum(ip, IPV4_HEADER_SIZE) == UINT16_MAX;
}

static size_t receive_burst(void *upper, const struct dma_segment *frames, size_t count)
{
    (void)upper;
    size_t taken = 0;
    size_t good = 0;
    for (; taken < count && frames[taken].length == FRAME_SIZE; taken++)
        good += was_forwarded(frames[taken].data + ETHERNET_HEADER_SIZE);
    delivered += good;
    return taken;
}

/* Frames of any other length are the router's questions, which the stack answers. */
static void receive(void *upper, struct packet *packet)
{
    uint8_t ip[IPV4_HEADER_SIZE];
    if (packet->chain.length != FRAME_SIZE) {
        stack_upcalls->receive(upper, packet);
        return;
    }
    delivered +=
        chain_peek(&packet->chain, ETHERNET_HEADER_SIZE, ip, sizeof ip) && was_forwarded(ip);
    packet_free(stack_link(upper)->pool, packet);
}

static struct link_queue *open_link(struct sheaf_loop *loop, struct sheaf_stack *stack,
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
    return stack_link(link);
}

static void open_sinks(struct load *load, char *specs)
{
    static struct link_upcalls upcalls = {.receive = receive};
    for (const char *spec; load->sink_count < SINKS_MAX && (spec = strsep(&specs, " "));) {
        struct sheaf_stack **stack = &load->stacks[load->sink_count];
        must(sheaf_loop_new_stack(load->loop, NULL, stack), "making a stack");
        struct link_queue *link = open_link(load->loop, *stack, spec);
        stack_upcalls = link->upcalls;
        upcalls.changed = stack_upcalls->changed;
        link->upcalls = &upcalls;
        link->receive_burst = receive_burst;
        load->sinks[load->sink_count++] = link;
    }
}

/* A bridge learns an address from a frame that the address sends to itself, and forwards none. */
static void teach_bridge(const struct load *load)
{
    for (size_t i = 0; i < DESTINATIONS; i++) {
        const uint8_t *mac = destinations + i * MAC_SIZE;
        struct link_queue *sink = load->sinks[mac[MAC_SIZE - 1] % load->sink_count];
        struct dma_segment room = {.length = FRAME_SIZE};
        while (link_reserve_burst(sink, &room, 1) == 0)
            must(loop_step(load->loop), "the loop");
        memcpy(room.data, load->model, FRAME_SIZE);
        memcpy(room.data, mac, MAC_SIZE);
        memcpy(room.data + MAC_SIZE, mac, MAC_SIZE);
    }
    while (must(sheaf_loop_run(load->loop, sheaf_now() + 20 * MILLISECOND), "the loop") > 0)
        continue;
}

/* Their loop stops once they have had their say, so they cost this end nothing. */
static void open_idlers(char *specs)
{
    struct sheaf_loop *loop;
    struct rlimit files;
    must_system(getrlimit(RLIMIT_NOFILE, &files), "getrlimit");
    files.rlim_cur = files.rlim_max;
    must_system(setrlimit(RLIMIT_NOFILE, &files), "setrlimit");
    must(sheaf_loop_new(&loop), "making a loop");
    for (const char *spec; (spec = strsep(&specs, " ")) && *spec;) {
        struct sheaf_stack *idler;
        must(sheaf_loop_new_stack(loop, NULL, &idler), "making a stack");
        open_link(loop, idler, spec);
    }
    while (must(sheaf_loop_run(loop, sheaf_now() + 20 * MILLISECOND), "the loop") > 0)
        continue;
}

/* Returns the time at which it stopped. */
static uint64_t run(struct load *load, uint64_t end)
{
    uint64_t now;
    while ((now = sheaf_now()) < end) {
        for (size_t i = 0; i < POLLS_PER_LOOK; i++) {
            generate(load);
            link_poll(load->link, BURST_FRAMES);
            for (size_t sink = 0; sink < load->sink_count; sink++)
                link_poll(load->sinks[sink], BURST_FRAMES);
        }
        must(sheaf_loop_run(load->loop, 0), "the loop");
    }
    return now;
}

int main(int argc, char **argv)
{
    static struct load load;
    arguments_expect(argc, "SECONDS GENERATOR-SPEC SINK-SPECS DESTINATIONS-FILE IDLE-SPECS");
    const uint64_t duration = argument_duration(argv[1]);
    read_destinations(argv[4]);
    open_idlers(argv[5]);
    must(sheaf_loop_new(&load.loop), "making a loop");
    open_sinks(&load, argv[3]);
    load.link = open_link(load.loop, load.stacks[0], argv[2]);
    make_model(&load);
    if (kind == KIND_MAC)
        teach_bridge(&load);

    const uint64_t start = run(&load, sheaf_now() + WARM_UP);
    const uint64_t sent_before = load.sent;
    delivered = 0;
    const uint64_t end = run(&load, start + duration);
    report_rate("rate", delivered, end - start);
    report_rate("offered", load.sent - sent_before, end - start);
    return 0;
}
