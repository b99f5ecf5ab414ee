/* Links opened from specs: two stacks on a ring, in Sheaf's loop and in a foreign one. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <sheaf/host.h>

#include "base/util.h"
#include "support/check.h"
#include "support/counting_heap.h"

#define TIMEOUT (60 * SECOND)
#define PORT 7

struct fixture {
    char folder[32];
    struct test_heap heap;
    struct sheaf_loop *loops[2];
    struct sheaf_stack *stacks[2];
    struct sheaf_link *links[2];
    struct sheaf_error error;
    bool foreign; /* each stack has a loop of its own, and poll() waits for both */
    uint64_t deadline;
    unsigned echoes;
    unsigned echoes_wanted;
};

static int set_up(void **state)
{
    struct fixture *fixture = test_calloc(1, sizeof *fixture);
    *fixture = (struct fixture){.folder = "/tmp/sheaf-XXXXXX", .deadline = sheaf_now() + TIMEOUT};
    assert_non_null(mkdtemp(fixture->folder));
    for (int i = 0; i < 2; i++)
        assert_int_equal(sheaf_loop_new(&fixture->loops[i]), 0);
    *state = fixture;
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    for (int i = 0; i < 2; i++)
        sheaf_loop_free(fixture->loops[i]);
    assert_int_equal(fixture->heap.objects, 0);
    assert_int_equal(rmdir(fixture->folder), 0);
    test_free(fixture);
    return 0;
}

static int open_ring(struct fixture *fixture, int side, const char *options)
{
    const struct sheaf_stack_options stack_options = {
        .size = sizeof stack_options,
        .allocate = test_heap_allocate,
        .release = test_heap_release,
        .context = &fixture->heap,
        .flags = SHEAF_STACK_SELF_CHECK,
    };
    if (!fixture->stacks[side])
        assert_int_equal(sheaf_loop_new_stack(fixture->loops[fixture->foreign ? side : 0],
                                              &stack_options, &fixture->stacks[side]),
                         0);
    char spec[256];
    snprintf(spec, sizeof spec, "ring:%s/ring,%s", fixture->folder, options);
    return sheaf_link_open(fixture->stacks[side], spec, &fixture->links[side], &fixture->error);
}

/* Runs only the loops that asked for it, so a wake-up that is missing shows as a stall. */
static void turn_foreign_loop(struct fixture *fixture)
{
    struct pollfd waits[2];
    uint64_t due[2];
    for (int i = 0; i < 2; i++) {
        waits[i] = (struct pollfd){.fd = sheaf_loop_fd(fixture->loops[i]), .events = POLLIN};
        due[i] = sheaf_loop_prepare(fixture->loops[i]);
    }
    const uint64_t wake = MIN(MIN(due[0], due[1]), fixture->deadline);
    const uint64_t now = sheaf_now();
    assert_true(poll(waits, 2, wake > now ? (int)((wake - now) / MILLISECOND) + 1 : 0) >= 0);
    for (int i = 0; i < 2; i++) {
        if (waits[i].revents || due[i] <= sheaf_now())
            assert_true(sheaf_loop_run(fixture->loops[i], 0) >= 0);
    }
}

static void run_once(struct fixture *fixture)
{
    assert_true(sheaf_now() < fixture->deadline);
    if (fixture->foreign)
        turn_foreign_loop(fixture);
    else
        assert_true(sheaf_loop_run(fixture->loops[0], fixture->deadline) > 0);
}

static void on_server(struct sheaf_socket *socket, unsigned events, void *context)
{
    char byte;
    (void)events;
    (void)context;
    while (sheaf_recv(socket, &byte, 1) == 1)
        assert_int_equal(sheaf_send(socket, &byte, 1), 1);
}

static void on_listener(struct sheaf_socket *listener, unsigned events, void *context)
{
    (void)events;
    for (struct sheaf_socket *socket; !sheaf_accept(listener, &socket);)
        sheaf_socket_watch(socket, on_server, context);
}

static void on_client(struct sheaf_socket *socket, unsigned events, void *context)
{
    struct fixture *fixture = context;
    char byte;
    assert_false(events & SHEAF_FAILED);
    while (sheaf_recv(socket, &byte, 1) == 1) {
        if (++fixture->echoes < fixture->echoes_wanted)
            assert_int_equal(sheaf_send(socket, &byte, 1), 1);
    }
}

/* Has one byte go to `host` and back, `count` times. */
static void start_echoes(struct fixture *fixture, const char *server_options,
                         const char *client_options, const char *host, unsigned count)
{
    if (open_ring(fixture, 0, server_options) < 0 || open_ring(fixture, 1, client_options) < 0)
        fail_msg("%s", fixture->error.text);
    while (!sheaf_link_is_up(fixture->links[0]) || !sheaf_link_is_up(fixture->links[1]))
        run_once(fixture);

    struct sheaf_endpoint endpoint = {.port = PORT};
    struct sheaf_socket *socket;
    assert_int_equal(sheaf_socket_new(fixture->stacks[0], SHEAF_TCP, &socket), 0);
    assert_int_equal(sheaf_bind(socket, &endpoint), 0);
    assert_int_equal(sheaf_listen(socket, 1), 0);
    sheaf_socket_watch(socket, on_listener, fixture);

    fixture->echoes_wanted = count;
    assert_int_equal(sheaf_address_parse(host, &endpoint.address), 0);
    assert_int_equal(sheaf_socket_new(fixture->stacks[1], SHEAF_TCP, &socket), 0);
    assert_int_equal(sheaf_connect(socket, &endpoint), 0);
    assert_int_equal(sheaf_send(socket, "x", 1), 1);
    sheaf_socket_watch(socket, on_client, fixture);
}

static void start_plain_echoes(struct fixture *fixture, unsigned count)
{
    start_echoes(fixture, "listen,addr=192.0.2.1/24", "addr=192.0.2.2/24", "192.0.2.1", count);
}

static void finish_echoes(struct fixture *fixture)
{
    while (fixture->echoes < fixture->echoes_wanted)
        run_once(fixture);
    for (int i = 0; i < 2; i++)
        assert_null(sheaf_stack_fault(fixture->stacks[i]));
}

static void stacks_run_inside_a_foreign_poll_loop(void **state)
{
    struct fixture *fixture = *state;
    fixture->foreign = true;
    start_plain_echoes(fixture, 1000);
    finish_echoes(fixture);
}

static void a_foreign_loop_is_told_of_timers(void **state)
{
    struct fixture *fixture = *state;
    fixture->foreign = true;
    start_echoes(fixture, "listen,addr=2001:db8::1/64,delay=2ms", "addr=2001:db8::2/64,delay=3ms",
                 "2001:db8::1", 10);
    while (!fixture->echoes)
        run_once(fixture);
    const uint64_t start = sheaf_now();
    finish_echoes(fixture);
    assert_true(sheaf_now() - start >= 8 * (5 * MILLISECOND));
}

static void a_gateway_and_a_second_address_take_effect(void **state)
{
    start_echoes(*state, "listen,addr=192.0.2.1/24,addr=198.51.100.1/32",
                 "gw=192.0.2.1,addr=192.0.2.2/24,rx-copy", "198.51.100.1", 10);
    finish_echoes(*state);
}

static void on_pipe(int fd, unsigned events, void *context)
{
    (void)fd;
    *(unsigned *)context = events;
}

static void a_busy_loop_still_serves_watches(void **state)
{
    struct fixture *fixture = *state;
    struct sheaf_watch *watch;
    unsigned events = 0;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(
        sheaf_watch_new(fixture->loops[0], ends[0], SHEAF_READABLE, on_pipe, &events, &watch), 0);
    start_plain_echoes(fixture, UINT32_MAX);
    while (fixture->echoes < 100)
        run_once(fixture);
    assert_int_equal(write(ends[1], "x", 1), 1);
    while (!events)
        run_once(fixture);
    assert_int_equal(events, SHEAF_READABLE);
    sheaf_watch_free(watch);
    close(ends[0]);
    close(ends[1]);
}

static void a_loop_sleeps_once_the_work_is_done(void **state)
{
    struct fixture *fixture = *state;
    start_plain_echoes(fixture, 1000);
    finish_echoes(fixture);
    const clock_t before = clock();
    const uint64_t end = sheaf_now() + 500 * MILLISECOND;
    unsigned wakes = 0;
    while (sheaf_loop_run(fixture->loops[0], end) > 0)
        wakes++;
    assert_true(wakes < 50);
    assert_true(clock() - before < CLOCKS_PER_SEC / 20);
}

static void a_link_that_fails_to_open_leaves_nothing_behind(void **state)
{
    struct fixture *fixture = *state;
    assert_int_equal(open_ring(fixture, 0, "listen,delay=5"), -EINVAL);
    assert_non_null(strstr(fixture->error.text, "needs a unit"));
    assert_int_equal(open_ring(fixture, 0, "listen,addr=192.0.2.1/24,gw=198.51.100.1"), -EINVAL);
    assert_non_null(strstr(fixture->error.text, "198.51.100.1 is in none"));
    assert_int_equal(sheaf_link_open(fixture->stacks[0], "ring", &fixture->links[0], NULL),
                     -EINVAL);

    int result = -ENOMEM;
    for (uint64_t spare = 0; result == -ENOMEM; spare++) {
        assert_null(fixture->links[0]);
        assert_true(fixture->error.text[0]);
        fixture->heap.fail_from = fixture->heap.allocations + 1 + spare;
        result = open_ring(fixture, 0, "listen,addr=192.0.2.1/24,gw=192.0.2.2,delay=1ms");
    }
    fixture->heap.fail_from = 0;
    assert_int_equal(result, 0);
    assert_string_equal(fixture->error.text, "");
}

static uint64_t stopped_clock(void *context)
{
    (void)context;
    return SECOND;
}

static void a_stack_without_a_loop_opens_no_spec(void **state)
{
    struct fixture *fixture = *state;
    const struct sheaf_stack_options options = {
        .size = sizeof options,
        .clock = stopped_clock,
        .allocate = test_heap_allocate,
        .release = test_heap_release,
        .context = &fixture->heap,
        .entropy = {1},
    };
    assert_int_equal(sheaf_stack_new(&options, &fixture->stacks[0]), 0);
    assert_int_equal(open_ring(fixture, 0, "listen"), -ENOTSUP);
    assert_non_null(strstr(fixture->error.text, "sheaf_loop_new_stack"));
    sheaf_stack_free(fixture->stacks[0]);
}

static void the_library_alone_refuses_a_capture(void **state)
{
    struct fixture *fixture = *state;
    assert_int_equal(open_ring(fixture, 0, "listen,pcap=link.pcap"), -EINVAL);
    assert_non_null(strstr(fixture->error.text, "only in the sheaf command"));
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(stacks_run_inside_a_foreign_poll_loop),
        TEST(a_foreign_loop_is_told_of_timers),
        TEST(a_gateway_and_a_second_address_take_effect),
        TEST(a_busy_loop_still_serves_watches),
        TEST(a_loop_sleeps_once_the_work_is_done),
        TEST(a_link_that_fails_to_open_leaves_nothing_behind),
        TEST(a_stack_without_a_loop_opens_no_spec),
        TEST(the_library_alone_refuses_a_capture),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
