/* Tests a healthy connection beside many whose readers have stopped, at the memory limit. */
#include <errno.h>

#include "sim/testbed.h"

#define ROUND_TRIP (200 * MICROSECOND)
#define HEALTHY_SIZE (32 * MIB)

/* A quarter of 5,000 connections under the default limit. */
#define COUNT_MAX ((size_t)1250)
#define LIMIT (64 * MIB)

struct shape {
    size_t count;
    size_t size;     /* of each stream */
    bool open_first; /* all connections, before any sends */
    bool both_ways;
};

struct end {
    struct sheaf_socket *socket;
    const uint8_t *stream;
    size_t to_send;
    size_t sent;
    size_t received;
    bool reads;
};

static struct end ends[2 * COUNT_MAX];
static uint8_t pattern[MIB + COUNT_MAX];

static void advance(struct sheaf_socket *socket, unsigned events, void *context)
{
    struct end *end = context;
    struct sheaf_span span;
    assert_false(events & SHEAF_FAILED);
    while (end->sent < end->to_send) {
        const ptrdiff_t sent =
            sheaf_send(socket, end->stream + end->sent, end->to_send - end->sent);
        if (sent == -EAGAIN)
            break;
        assert_true(sent > 0);
        end->sent += (size_t)sent;
    }
    while (end->reads && sheaf_peek(socket, &span, 1) > 0) {
        assert_int_equal(memcmp(span.data, end->stream + end->received, span.length), 0);
        end->received += span.length;
        assert_int_equal(sheaf_consume(socket, span.length), 0);
    }
}

static void open_pair(struct testbed *testbed, struct sheaf_socket *listener, size_t number)
{
    struct end *pair = &ends[2 * number];
    struct sheaf_endpoint server;
    pair[0] = pair[1] = (struct end){.stream = pattern + number};
    sheaf_socket_endpoints(listener, &server, NULL);
    assert_int_equal(sheaf_socket_new(testbed->client->stack, SHEAF_TCP, &pair[0].socket), 0);
    assert_int_equal(sheaf_connect(pair[0].socket, &server), 0);
    world_note_progress(&testbed->world);
    testbed_run_for(testbed, 4 * ROUND_TRIP);
    assert_int_equal(sheaf_accept(listener, &pair[1].socket), 0);
}

static void start_pair(const struct shape *shape, size_t number)
{
    for (size_t side = 0; side < 2; side++) {
        struct end *end = &ends[2 * number + side];
        end->to_send = side == 0 || shape->both_ways ? shape->size : 0;
        sheaf_socket_watch(end->socket, advance, end);
    }
}

static uint64_t time_healthy(struct testbed *testbed)
{
    const struct conversation_plan plan = testbed_upload(testbed, HEALTHY_SIZE, IO_PLAIN);
    return testbed_complete(testbed, testbed_start(testbed, &plan));
}

static void finish_all(struct testbed *testbed, const struct shape *shape)
{
    const uint64_t deadline = testbed->world.now + 120 * SECOND;
    for (size_t i = 0; i < 2 * shape->count; i++) {
        ends[i].reads = true;
        advance(ends[i].socket, 0, &ends[i]);
    }
    for (size_t i = 0; i < 2 * shape->count; i++) {
        while (ends[i].received < ends[i ^ 1].to_send) {
            assert_true(testbed->world.now < deadline);
            world_note_progress(&testbed->world);
            testbed_run_for(testbed, 10 * MILLISECOND);
        }
    }
}

static void idle(struct testbed *testbed, uint64_t duration)
{
    for (uint64_t left = duration / SECOND; left > 0; left--) {
        world_note_progress(&testbed->world);
        testbed_run_for(testbed, SECOND);
    }
}

static void play(const struct shape *shape)
{
    const struct port_plan path = testbed_ring(ROUND_TRIP);
    const struct node_plan node = {.memory_limit = LIMIT, .unchecked = true, .paged = true};
    struct testbed testbed;
    struct sheaf_socket *listener = NULL;
    testbed_init(&testbed, &node, &path);
    const struct sheaf_endpoint server = {testbed.port->peer->ipv4, 8000, 0};
    const uint64_t alone = time_healthy(&testbed);
    assert_int_equal(sheaf_socket_new(testbed.server->stack, SHEAF_TCP, &listener), 0);
    assert_int_equal(sheaf_bind(listener, &server), 0);
    assert_int_equal(sheaf_listen(listener, 1), 0);
    for (size_t number = 0; number < shape->count; number++) {
        open_pair(&testbed, listener, number);
        if (!shape->open_first)
            start_pair(shape, number);
    }
    for (size_t number = 0; shape->open_first && number < shape->count; number++)
        start_pair(shape, number);
    idle(&testbed, 5 * SECOND);

    /* Its buffers start small, and take some round trips to grow. */
    assert_in_range(time_healthy(&testbed), 1, 2 * alone + 30 * ROUND_TRIP);
    finish_all(&testbed, shape);

    /* The connections are still open. */
    idle(&testbed, 10 * SECOND);
    for (const struct node *end = testbed.client; end;
         end = end == testbed.client ? testbed.server : NULL) {
        assert_in_range(end->bytes - end->idle_bytes, 0, MIB + shape->count * KIB);
        assert_true(sheaf_stack_deadline(end->stack) > testbed.world.now + 10 * SECOND);
    }
    for (size_t i = 0; i < 2 * shape->count; i++)
        sheaf_close(ends[i].socket);
    sheaf_close(listener);
    testbed_finish(&testbed);
}

static void stalled_one_after_another(void **state)
{
    (void)state;
    play(&(struct shape){.count = COUNT_MAX / 25, .size = MIB});
    play(&(struct shape){.count = COUNT_MAX, .size = 300000, .both_ways = true});
}

static void stalled_at_once_with_windows_that_were_promised_before(void **state)
{
    (void)state;
    play(&(struct shape){.count = COUNT_MAX, .size = 300000, .open_first = true});
    play(&(struct shape){
        .count = COUNT_MAX / 3, .size = 500000, .open_first = true, .both_ways = true});
}

int main(void)
{
    struct prng prng = {1};
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = (uint8_t)prng_next(&prng);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stalled_one_after_another),
        cmocka_unit_test(stalled_at_once_with_windows_that_were_promised_before),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
