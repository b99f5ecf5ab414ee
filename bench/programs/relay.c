/*
 * A bad path between two TAP devices, for any stacks that are put at its ends. Frames from the
 * first to the second meet the bottleneck, the loss and the reordering; both directions meet the
 * delay. There is no stack here, only two links. It runs until it is killed.
 */
#include "drivers/tap/tap.h"
#include "link/impair.h"
#include "os/clock.h"
#include "os/entropy.h"
#include "program.h"

#define MEMORY_LIMIT (1024 * MIB)
#define POLL_BUDGET 64

struct port {
    struct link_queue *link;
    struct port *other;
};

struct relay {
    struct runtime runtime;
    struct pool pool;
    struct poller *poller;
    struct port ports[2];
};

static void forward(void *upper, struct packet *packet)
{
    const struct port *port = upper;
    link_send(port->other->link, packet);
}

static void check_link(void *upper)
{
    const struct port *port = upper;
    if (!port->link->device->up)
        fail("a port went down: %s", port->link->device->down_reason);
}

static void open_port(struct relay *relay, size_t index, const char *name,
                      const struct impair_settings *outgoing)
{
    static const struct link_upcalls upcalls = {.receive = forward, .changed = check_link};
    const struct link_settings settings = {
        .scatter_gather = true, .segmentation = true, .checksum = true};
    struct port *port = &relay->ports[index];
    struct sheaf_error error;
    if (tap_link_open(&relay->pool, relay->poller, &(struct tap_settings){.name = name}, &settings,
                      &port->link, &error))
        fail("%s", error.text);
    port->other = &relay->ports[1 - index];
    port->link->upcalls = &upcalls;
    port->link->upper = port;
    must(link_impair(port->link, outgoing), "impairing a port");
}

static void step(struct relay *relay)
{
    struct runtime *runtime = &relay->runtime;
    bool may_sleep = true;
    for (size_t i = 0; i < ARRAY_LENGTH(relay->ports); i++) {
        runtime->now = sheaf_now();
        link_poll(relay->ports[i].link, POLL_BUDGET);
    }
    timer_wheel_run(&runtime->timers, runtime->now);
    for (size_t i = 0; i < ARRAY_LENGTH(relay->ports); i++) {
        link_flush(relay->ports[i].link);
        may_sleep &= link_prepare_sleep(relay->ports[i].link);
    }
    const uint64_t now = sheaf_now();
    const uint64_t next = may_sleep ? MAX(runtime->timers.next, now) : now;
    must(poller_wait(relay->poller, next == NEVER ? NEVER : next - now), "waiting");
}

int main(int argc, char **argv)
{
    arguments_expect(argc, "FROM_TAP TO_TAP ONE_WAY_NANOSECONDS BITS_A_SECOND QUEUE_BYTES "
                           "LOSS_PPM REORDER_PPM SEED");
    const struct impair_settings back = {.delay = argument_number(argv[3], 10 * SECOND)};
    const struct impair_settings forth = {
        .delay = back.delay,
        .rate = argument_number(argv[4], INT64_MAX),
        .queue = argument_number(argv[5], MEMORY_LIMIT / 4),
        .loss = (uint32_t)argument_number(argv[6], IMPAIR_CERTAIN),
        .reorder = (uint32_t)argument_number(argv[7], IMPAIR_CERTAIN),
        .seed = argument_number(argv[8], INT64_MAX),
    };
    static struct relay relay;
    const struct allocator allocator = {heap_allocate, heap_release, NULL};
    uint8_t entropy[RUNTIME_ENTROPY_SIZE];
    must(entropy_fill(entropy, sizeof entropy), "gathering entropy");
    runtime_init(&relay.runtime, &allocator, MEMORY_LIMIT, true, entropy, sheaf_now());
    pool_init(&relay.pool, &relay.runtime);
    must(poller_new(&relay.poller), "making a poller");
    open_port(&relay, 0, argv[1], &back);
    open_port(&relay, 1, argv[2], &forth);
    report("ready", 1);
    for (;;)
        step(&relay);
}
