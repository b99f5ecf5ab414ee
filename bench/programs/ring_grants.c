/*
 * One process with COUNT frontends in Xen's standard protocol at MTU 9000, whose grant table has
 * PAGES pages. The other process has their backends. Each link carries a stream both ways.
 */
#include <stdio.h>
#include <string.h>

#include "config/link_open.h"
#include "ring_end.h"

#define PORT 7
#define INTERFACES_MAX 200
#define WRITE_SIZE (256 * KIB)
#define WRITES_POSTED 6 /* more than a ring holds */
#define READ_SIZE (128 * KIB)
#define READS_POSTED 2
#define WARM_UP (1500 * MILLISECOND) /* for slow start, at round trips of 10 ms */
#define LINK_TIMEOUT (10 * SECOND)

enum direction {
    SENT,
    RECEIVED,
    DIRECTIONS,
};

struct interface {
    struct sheaf_link *link;
    struct sheaf_socket *socket;
    uint8_t *inbox;
    uint64_t bytes[DIRECTIONS];
};

struct host {
    struct ring_end end;
    size_t count;
    struct interface interfaces[INTERFACES_MAX];
};

static void write_again(const struct sheaf_completion *completion, void *context)
{
    struct interface *interface = context;
    if (!interface->socket)
        return;
    interface->bytes[SENT] += (uint64_t)must(completion->result, "a write");
    must(sheaf_post_write(interface->socket, completion->buffer, WRITE_SIZE, write_again, context),
         "posting a write");
}

static void read_again(const struct sheaf_completion *completion, void *context)
{
    struct interface *interface = context;
    if (!interface->socket)
        return;
    interface->bytes[RECEIVED] += (uint64_t)must(completion->result, "a read");
    must(sheaf_post_read(interface->socket, completion->buffer, READ_SIZE, read_again, context),
         "posting a read");
}

static void start_streams(struct interface *interface, struct sheaf_socket *socket)
{
    void *payload = memset(must_have(sheaf_buffer_new(interface->link, WRITE_SIZE)), 1, WRITE_SIZE);
    interface->socket = socket;
    for (size_t i = 0; i < WRITES_POSTED; i++)
        write_again(&(struct sheaf_completion){.buffer = payload}, interface);
    for (size_t i = 0; i < READS_POSTED; i++)
        read_again(&(struct sheaf_completion){.buffer = interface->inbox + i * READ_SIZE},
                   interface);
}

static void accept_stream(struct sheaf_socket *listener, unsigned events, void *interface)
{
    (void)events;
    struct sheaf_socket *socket;
    if (sheaf_accept(listener, &socket) == 0)
        start_streams(interface, socket);
}

static void open_links(struct host *host, const struct pair *pair, const char *folder)
{
    uint8_t *inboxes = map_private(host->count * READS_POSTED * READ_SIZE);
    for (size_t i = 0; i < host->count; i++) {
        char spec[256];
        struct sheaf_error error;
        (void)snprintf(spec, sizeof spec, "ring:%s/ring%zu,standard,mtu=9000,addr=10.0.%zu.%s",
                       folder, i, i, pair->is_server ? "1/24,listen" : "2/24");
        if (sheaf_link_open(host->end.stack, spec, &host->interfaces[i].link, &error) < 0)
            fail("%s", error.text);
        host->interfaces[i].inbox = inboxes + i * READS_POSTED * READ_SIZE;
    }
}

static void connect_all(struct host *host)
{
    const uint64_t deadline = sheaf_now() + LINK_TIMEOUT;
    for (size_t i = 0; i < host->count; i++) {
        while (!sheaf_link_is_up(host->interfaces[i].link)) {
            if (must(sheaf_loop_run(host->end.loop, deadline), "the loop") == 0)
                fail("link %zu did not come up", i);
        }
    }
    for (size_t i = 0; i < host->count; i++) {
        host->end.server = (struct sheaf_address){{[10] = 0xff, 0xff, 10, 0, (uint8_t)i, 1}};
        start_streams(&host->interfaces[i], ring_end_connect(&host->end, (uint16_t)(PORT + i)));
    }
}

/* An interface is busy if it moved at least half of the mean in both directions. */
static void report_shares(const struct host *host, uint64_t duration)
{
    uint64_t totals[DIRECTIONS] = {0};
    for (size_t i = 0; i < host->count; i++)
        for (size_t way = 0; way < DIRECTIONS; way++)
            totals[way] += host->interfaces[i].bytes[way];
    double slowest = 1;
    unsigned busy = 0;
    for (size_t i = 0; i < host->count; i++) {
        double share = 1;
        for (size_t way = 0; way < DIRECTIONS; way++)
            share = MIN(share, (double)(host->interfaces[i].bytes[way] * host->count) /
                                   (double)MAX(totals[way], 1));
        slowest = MIN(slowest, share);
        busy += share >= 0.5;
    }
    report_rate("rate", (totals[SENT] + totals[RECEIVED]) * 8, duration);
    report("busy", busy);
    report("slowest", slowest);
}

static uint64_t count_waits(const struct host *host)
{
    return stack_pool(host->end.stack)->runtime->counters.events[EVENT_GRANT_WAITS];
}

static void measure(struct host *host, uint64_t duration)
{
    const struct grant_budget *budget = &link_environment_of(host->end.loop)->grants.budget;
    connect_all(host);
    ring_end_run_until(&host->end, sheaf_now() + WARM_UP);
    for (size_t i = 0; i < host->count; i++)
        memset(host->interfaces[i].bytes, 0, sizeof host->interfaces[i].bytes);
    const uint64_t waits = count_waits(host);
    const uint64_t start = sheaf_now();
    uint32_t peak = 0;
    while (sheaf_now() < start + duration) {
        must(sheaf_loop_run(host->end.loop, start + duration), "the loop");
        peak = MAX(peak, budget->held);
    }
    report_shares(host, sheaf_now() - start);
    report_rate("waits", count_waits(host) - waits, sheaf_now() - start);
    report("peak", (double)peak / budget->capacity);
    for (size_t i = 0; i < host->count; i++)
        host->interfaces[i].socket = NULL;
}

int main(int argc, char **argv)
{
    arguments_expect(argc, PAIR_USAGE " FOLDER COUNT PAGES");
    static struct host host;
    host.count = argument_number(argv[PAIR_NEXT_ARGUMENT + 1], INTERFACES_MAX);
    const uint64_t pages = argument_number(argv[PAIR_NEXT_ARGUMENT + 2], GRANT_PAGES_MAX);
    if (host.count == 0 || pages == 0)
        fail("give at least one interface and one page");
    const struct pair pair = pair_fork(argv);
    must(sheaf_loop_new(&host.end.loop), "making a loop");
    must(sheaf_loop_new_stack(host.end.loop, NULL, &host.end.stack), "making a stack");
    grant_table_init(&link_environment_of(host.end.loop)->grants, (unsigned)pages);
    open_links(&host, &pair, argv[PAIR_NEXT_ARGUMENT]);
    if (pair.is_server) {
        for (size_t i = 0; i < host.count; i++)
            ring_end_listen(&host.end, (uint16_t)(PORT + i), accept_stream, &host.interfaces[i]);
        for (;;)
            ring_end_step(&host.end);
    }
    measure(&host, pair.duration);
    pair_finish(&pair);
    sheaf_loop_free(host.end.loop);
    return 0;
}
