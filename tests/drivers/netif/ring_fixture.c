/* Opens, runs and audits the ends of a ring link. */
#include "drivers/netif/ring_fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/prng.h"
#include "drivers/netif/memfd_grants.h"
#include "support/socket_fixture.h"
#include "wire/byte_order.h"

size_t ring_fixture_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    assert_non_null(maps);
    size_t count = 0;
    for (char line[512]; fgets(line, sizeof line, maps);)
        count += strstr(line, "memfd:sheaf-") != NULL;
    fclose(maps);
    return count;
}

bool ring_fixture_page_slots;

int ring_fixture_choose_page_slots(void **state)
{
    (void)state;
    ring_fixture_page_slots = true;
    return 0;
}

void end_init(struct end *end, const char *path, bool listen)
{
    *end = (struct end){
        .ring = {.path = path, .listen = listen, .page_slots = ring_fixture_page_slots},
        .settings = {.scatter_gather = true, .segmentation = true, .checksum = true}};
    assert_int_equal(poller_new(&end->poller), 0);
}

void end_finish(struct fixture *fixture, struct end *end)
{
    ring_fixture_close(end);
    ring_fixture_discard(fixture, end);
    poller_free(end->poller);
}

void ring_fixture_init(struct fixture *fixture)
{
    fixture->descriptors = count_descriptors();
    pool_fixture_init(&fixture->pool_fixture);
    fixture->pool = &fixture->pool_fixture.pool;
    fixture->counters = &fixture->pool_fixture.runtime.counters;
    snprintf(fixture->folder, sizeof fixture->folder, "/tmp/sheaf-ring-XXXXXX");
    assert_non_null(mkdtemp(fixture->folder));
    snprintf(fixture->path, sizeof fixture->path, "%s/ring", fixture->folder);
    end_init(&fixture->back, fixture->path, true);
    end_init(&fixture->front, fixture->path, false);
}

void ring_fixture_finish(struct fixture *fixture)
{
    end_finish(fixture, &fixture->front);
    end_finish(fixture, &fixture->back);
    assert_int_equal(timer_wheel_run(&fixture->pool_fixture.runtime.timers, NEVER / 2), 0);
    pool_fixture_finish(&fixture->pool_fixture);
    assert_int_equal(rmdir(fixture->folder), 0);
    assert_int_equal(count_descriptors(), fixture->descriptors);
    assert_int_equal(ring_fixture_mappings(), 0);
}

static void receive(void *upper, struct packet *packet)
{
    struct end *end = upper;
    assert_null(chain_audit(&packet->chain));
    packet_queue_push(&end->received, packet);
}

static void changed(void *upper)
{
    const struct end *end = upper;
    assert_true(end->link->region || !end->link->device->up);
}

bool end_find_no_flow(void *upper, const struct tcp_flow_key *key, struct tcp_flow_state *state)
{
    (void)upper;
    (void)key;
    (void)state;
    return false;
}

void ring_fixture_open(struct fixture *fixture, struct end *end)
{
    static const struct link_upcalls upcalls = {.receive = receive, .changed = changed};
    struct sheaf_error error;
    if (ring_link_open(fixture->pool, end->poller, &end->ring, &end->settings, &end->link, &error))
        fail_msg("%s", error.text);
    end->link->upcalls = &upcalls;
    end->link->upper = end;
}

void ring_fixture_close(struct end *end)
{
    if (!end->link)
        return;

    /* Like a borrowed frame, this keeps the grant table past the end of the link. */
    struct grant_space *space = end_device(end)->connection.space;
    if (space)
        space->references++;
    link_destroy(end->link);
    end->link = NULL;
    if (space) {
        assert_int_equal(CONTAINER_OF(space, struct memfd_grants, space)->view.held, 0);
        grant_space_put(space);
    }
}

void ring_fixture_connect(struct fixture *fixture)
{
    ring_fixture_open(fixture, &fixture->back);
    ring_fixture_open(fixture, &fixture->front);
    ring_fixture_run_until_idle(fixture);
    assert_true(fixture->back.link->device->up);
    assert_true(fixture->front.link->device->up);
}

unsigned end_poll(struct end *end)
{
    if (!end->link)
        return 0;
    const size_t received = end->received.count;
    assert_true(poller_wait(end->poller, 0) >= 0);
    assert_int_equal(end->received.count, received);
    const unsigned work = link_poll(end->link, 64);
    link_flush(end->link);
    return work;
}

void ring_fixture_run_until_idle(struct fixture *fixture)
{
    /* A turn that only publishes responses reports no work, so it takes two quiet rounds. */
    for (unsigned quiet = 0; quiet < 2;)
        quiet = end_poll(&fixture->back) + end_poll(&fixture->front) ? 0 : quiet + 1;
}

void ring_fixture_wait(struct fixture *fixture, uint64_t duration)
{
    const uint64_t step = 50 * MILLISECOND;
    for (uint64_t waited = 0; waited < duration; waited += step) {
        pool_fixture_advance(&fixture->pool_fixture, MIN(step, duration - waited));
        ring_fixture_run_until_idle(fixture);
    }
}

void ring_fixture_discard(struct fixture *fixture, struct end *end)
{
    while (end->received.head)
        packet_free(fixture->pool, packet_queue_pop(&end->received));
}

void end_send(struct end *end, struct packet *packet)
{
    link_send(end->link, packet);
    link_flush(end->link);
}

struct netif *end_device(const struct end *end)
{
    return CONTAINER_OF(end->link, struct netif, link);
}

uint32_t end_grants_held(const struct end *end)
{
    return CONTAINER_OF(end_device(end)->connection.space, struct memfd_grants, space)->view.held;
}

void end_assert_down(const struct end *end, const char *reason)
{
    assert_false(end->link->device->up);
    if (!strstr(end->link->device->down_reason, reason))
        fail_msg("\"%s\" lacks \"%s\"", end->link->device->down_reason, reason);
}

const uint8_t *pattern_at(size_t offset)
{
    static uint8_t pattern[PATTERN_SIZE];
    static struct prng prng;
    if (prng.state == 0)
        for (size_t i = 0; i < sizeof pattern; i++)
            pattern[i] = (uint8_t)prng_next(&prng);
    return pattern + offset;
}

static void release_app_memory(struct store *store)
{
    struct app_memory *app_memory = CONTAINER_OF(store, struct app_memory, store);
    if (app_memory->region)
        region_release(app_memory->region, store->base, store->size);
    else
        free(store->base);
}

void app_memory_init(struct app_memory *app_memory, struct region *region, size_t size)
{
    uint8_t *data = region ? region_allocate(region, size) : malloc(size);
    assert_non_null(data);
    store_init(&app_memory->store, STORE_CALLER, data, size, release_app_memory);
    app_memory->region = region;
    memcpy(app_memory->store.base, pattern_at(0), size);
}

void app_memory_finish(struct app_memory *app_memory)
{
    assert_int_equal(app_memory->store.references, 1);
    store_put(&app_memory->store);
}

void frame_write_headers(uint8_t *headers, bool is_ipv6, size_t payload)
{
    const size_t size = is_ipv6 ? FRAME_HEADERS_IPV6 : FRAME_HEADERS;
    uint8_t *ip = headers + 14;
    memset(headers, 0, size);
    memset(headers, 0x02, 12);
    store16(headers + 12, is_ipv6 ? 0x86dd : 0x0800);
    ip[0] = is_ipv6 ? 0x60 : 0x45;
    const size_t length = payload + (is_ipv6 ? 20 : 40);
    store16(ip + (is_ipv6 ? 4 : 2), length > UINT16_MAX ? 0 : (uint16_t)length);
    ip[is_ipv6 ? 6 : 9] = 6;
    headers[size - 8] = 5 << 4;
}

struct packet *frame_new(struct pool *pool, bool is_ipv6, size_t payload, uint16_t segment_size)
{
    const size_t size = is_ipv6 ? FRAME_HEADERS_IPV6 : FRAME_HEADERS;
    struct packet *packet = packet_new(pool);
    frame_write_headers(chain_prepend(pool, &packet->chain, size), is_ipv6, payload);
    packet->checksum = CHECKSUM_PARTIAL;
    packet->is_ipv6 = is_ipv6;
    packet->checksum_start = (uint16_t)(size - 20);
    packet->checksum_offset = 16;
    packet->segment_size = segment_size;
    return packet;
}

void frame_attach(struct pool *pool, struct packet *packet, struct app_memory *app_memory,
                  size_t offset, size_t length)
{
    assert_true(chain_attach(pool, &packet->chain, &app_memory->store,
                             app_memory->store.base + offset, length));
}

struct packet *frame_of(struct pool *pool, struct app_memory *app_memory, size_t offset,
                        size_t length)
{
    struct packet *packet = frame_new(pool, false, length, length > FRAME_MSS ? FRAME_MSS : 0);
    frame_attach(pool, packet, app_memory, offset, length);
    return packet;
}

void frame_assert_pattern(const struct packet *packet, size_t start, size_t offset)
{
    static uint8_t bytes[LINK_BIG_FRAME_MAX];
    assert_non_null(packet);
    const size_t length = packet->chain.length - start;
    assert_true(chain_peek(&packet->chain, start, bytes, length));
    assert_int_equal(memcmp(bytes, pattern_at(offset), length), 0);
}
