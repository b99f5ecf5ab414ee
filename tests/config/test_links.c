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

#define PATIENCE (60 * SECOND)
#define PORT 7

struct scene {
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
    struct scene *scene = test_calloc(1, sizeof *scene);
    *scene = (struct scene){.folder = "/tmp/sheaf-XXXXXX", .deadline = sheaf_now() + PATIENCE};
    assert_non_null(mkdtemp(scene->folder));
    for (int i = 0; i < 2; i++)
        assert_int_equal(sheaf_loop_new(&scene->loops[i]), 0);
    *state = scene;
    return 0;
}

static int tear_down(void **state)
{
    struct scene *scene = *state;
    for (int i = 0; i < 2; i++)
        sheaf_loop_free(scene->loops[i]);
    assert_int_equal(scene->heap.objects, 0);
    assert_int_equal(rmdir(scene->folder), 0);
    test_free(scene);
    return 0;
}

static int open_ring(struct scene *scene, int side, const char *options)
{
    const struct sheaf_stack_options stack_options = {
        .size = sizeof stack_options,
        .allocate = test_heap_allocate,
        .release = test_heap_release,
        .context = &scene->heap,
        .flags = SHEAF_STACK_SELF_CHECK,
    };
    if (!scene->stacks[side])
        assert_int_equal(sheaf_loop_new_stack(scene->loops[scene->foreign ? side : 0],
                                              &stack_options, &scene->stacks[side]),
                         0);
    char spec[256];
    snprintf(spec, sizeof spec, "ring:%s/ring,%s", scene->folder, options);
    return sheaf_link_open(scene->stacks[side], spec, &scene->links[side], &scene->error);
}

/* Runs only the loops that asked for it, so a wake-up that is missing shows as a stall. */
static void turn_foreign_loop(struct scene *scene)
{
    struct pollfd waits[2];
    uint64_t due[2];
    for (int i = 0; i < 2; i++) {
        waits[i] = (struct pollfd){.fd = sheaf_loop_fd(scene->loops[i]), .events = POLLIN};
        due[i] = sheaf_loop_prepare(scene->loops[i]);
    }
    const uint64_t wake = MIN(MIN(due[0], due[1]), scene->deadline);
    const uint64_t now = sheaf_now();
    assert_true(poll(waits, 2, wake > now ? (int)((wake - now) / MILLISECOND) + 1 : 0) >= 0);
    for (int i = 0; i < 2; i++) {
        if (waits[i].revents || due[i] <= sheaf_now())
            assert_true(sheaf_loop_run(scene->loops[i], 0) >= 0);
    }
}

static void turn(struct scene *scene)
{
    assert_true(sheaf_now() < scene->deadline);
    if (scene->foreign)
        turn_foreign_loop(scene);
    else
        assert_true(sheaf_loop_run(scene->loops[0], scene->deadline) > 0);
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
    struct scene *scene = context;
    char byte;
    assert_false(events & SHEAF_FAILED);
    while (sheaf_recv(socket, &byte, 1) == 1) {
        if (++scene->echoes < scene->echoes_wanted)
            assert_int_equal(sheaf_send(socket, &byte, 1), 1);
    }
}

/* Has one byte go to `host` and back, `count` times. */
static void start_echoes(struct scene *scene, const char *server_options,
                         const char *client_options, const char *host, unsigned count)
{
    if (open_ring(scene, 0, server_options) < 0 || open_ring(scene, 1, client_options) < 0)
        fail_msg("%s", scene->error.text);
    while (!sheaf_link_is_up(scene->links[0]) || !sheaf_link_is_up(scene->links[1]))
        turn(scene);

    struct sheaf_endpoint endpoint = {.port = PORT};
    struct sheaf_socket *socket;
    assert_int_equal(sheaf_socket_new(scene->stacks[0], SHEAF_TCP, &socket), 0);
    assert_int_equal(sheaf_bind(socket, &endpoint), 0);
    assert_int_equal(sheaf_listen(socket, 1), 0);
    sheaf_socket_watch(socket, on_listener, scene);

    scene->echoes_wanted = count;
    assert_int_equal(sheaf_address_parse(host, &endpoint.address), 0);
    assert_int_equal(sheaf_socket_new(scene->stacks[1], SHEAF_TCP, &socket), 0);
    assert_int_equal(sheaf_connect(socket, &endpoint), 0);
    assert_int_equal(sheaf_send(socket, "x", 1), 1);
    sheaf_socket_watch(socket, on_client, scene);
}

static void start_plain_echoes(struct scene *scene, unsigned count)
{
    start_echoes(scene, "listen,addr=192.0.2.1/24", "addr=192.0.2.2/24", "192.0.2.1", count);
}

static void finish_echoes(struct scene *scene)
{
    while (scene->echoes < scene->echoes_wanted)
        turn(scene);
    for (int i = 0; i < 2; i++)
        assert_null(sheaf_stack_fault(scene->stacks[i]));
}

static void stacks_run_inside_a_foreign_poll_loop(void **state)
{
    struct scene *scene = *state;
    scene->foreign = true;
    start_plain_echoes(scene, 1000);
    finish_echoes(scene);
}

static void a_foreign_loop_is_told_of_timers(void **state)
{
    struct scene *scene = *state;
    scene->foreign = true;
    start_echoes(scene, "listen,addr=2001:db8::1/64,delay=2ms", "addr=2001:db8::2/64,delay=3ms",
                 "2001:db8::1", 10);
    while (!scene->echoes)
        turn(scene);
    const uint64_t start = sheaf_now();
    finish_echoes(scene);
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

static void a_loop_that_never_rests_still_serves_watches(void **state)
{
    struct scene *scene = *state;
    struct sheaf_watch *watch;
    unsigned events = 0;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(
        sheaf_watch_new(scene->loops[0], ends[0], SHEAF_READABLE, on_pipe, &events, &watch), 0);
    start_plain_echoes(scene, UINT32_MAX);
    while (scene->echoes < 100)
        turn(scene);
    assert_int_equal(write(ends[1], "x", 1), 1);
    while (!events)
        turn(scene);
    assert_int_equal(events, SHEAF_READABLE);
    sheaf_watch_free(watch);
    close(ends[0]);
    close(ends[1]);
}

static void a_loop_sleeps_once_the_work_is_done(void **state)
{
    struct scene *scene = *state;
    start_plain_echoes(scene, 1000);
    finish_echoes(scene);
    const clock_t before = clock();
    const uint64_t end = sheaf_now() + 500 * MILLISECOND;
    unsigned wakes = 0;
    while (sheaf_loop_run(scene->loops[0], end) > 0)
        wakes++;
    assert_true(wakes < 50);
    assert_true(clock() - before < CLOCKS_PER_SEC / 20);
}

static void a_link_that_fails_to_open_leaves_nothing_behind(void **state)
{
    struct scene *scene = *state;
    assert_int_equal(open_ring(scene, 0, "listen,delay=5"), -EINVAL);
    assert_non_null(strstr(scene->error.text, "needs a unit"));
    assert_int_equal(open_ring(scene, 0, "listen,addr=192.0.2.1/24,gw=198.51.100.1"), -EINVAL);
    assert_non_null(strstr(scene->error.text, "198.51.100.1 is in none"));
    assert_int_equal(sheaf_link_open(scene->stacks[0], "ring", &scene->links[0], NULL), -EINVAL);

    int result = -ENOMEM;
    for (uint64_t spare = 0; result == -ENOMEM; spare++) {
        assert_null(scene->links[0]);
        assert_true(scene->error.text[0]);
        scene->heap.fail_from = scene->heap.allocations + 1 + spare;
        result = open_ring(scene, 0, "listen,addr=192.0.2.1/24,gw=192.0.2.2,delay=1ms");
    }
    scene->heap.fail_from = 0;
    assert_int_equal(result, 0);
    assert_string_equal(scene->error.text, "");
}

static uint64_t stopped_clock(void *context)
{
    (void)context;
    return SECOND;
}

static void a_stack_without_a_loop_opens_no_spec(void **state)
{
    struct scene *scene = *state;
    const struct sheaf_stack_options options = {
        .size = sizeof options,
        .clock = stopped_clock,
        .allocate = test_heap_allocate,
        .release = test_heap_release,
        .context = &scene->heap,
        .entropy = {1},
    };
    assert_int_equal(sheaf_stack_new(&options, &scene->stacks[0]), 0);
    assert_int_equal(open_ring(scene, 0, "listen"), -ENOTSUP);
    assert_non_null(strstr(scene->error.text, "sheaf_loop_new_stack"));
    sheaf_stack_free(scene->stacks[0]);
}

static void the_library_alone_refuses_a_capture(void **state)
{
    struct scene *scene = *state;
    assert_int_equal(open_ring(scene, 0, "listen,pcap=link.pcap"), -EINVAL);
    assert_non_null(strstr(scene->error.text, "only in the sheaf command"));
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(stacks_run_inside_a_foreign_poll_loop),
        TEST(a_foreign_loop_is_told_of_timers),
        TEST(a_gateway_and_a_second_address_take_effect),
        TEST(a_loop_that_never_rests_still_serves_watches),
        TEST(a_loop_sleeps_once_the_work_is_done),
        TEST(a_link_that_fails_to_open_leaves_nothing_behind),
        TEST(a_stack_without_a_loop_opens_no_spec),
        TEST(the_library_alone_refuses_a_capture),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
