/* Handlers that free what the running poll uses, or that cut it short. */
#include <sheaf/host.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "api/links.h"
#include "api/sockets.h"
#include "api/stack.h"
#include "link/link.h"
#include "support/check.h"

#define LINKS_MAX 12
#define PATIENCE (30 * SECOND)

static struct scene {
    char folder[32];
    size_t count;
    struct sheaf_loop *loop;
    struct sheaf_loop *far_loop;
    struct sheaf_stack *near;
    struct sheaf_stack *far;
    struct sheaf_link *links[LINKS_MAX]; /* the near stack's */
    struct sheaf_socket *senders[LINKS_MAX];
    struct sheaf_socket *receivers[LINKS_MAX];
    void (*deed)(void);
    unsigned completions;
    unsigned reports;
    int first_free_fd;
    uint8_t bytes[LINKS_MAX][2];
} scene;

static int first_free_fd(void)
{
    const int fd = eventfd(0, 0);
    close(fd);
    return fd;
}

static void turn(uint64_t deadline)
{
    assert_true(sheaf_now() < deadline);
    assert_true(sheaf_loop_run(scene.far_loop, 0) >= 0);
    assert_true(sheaf_loop_run(scene.loop, 0) >= 0);
}

static void join(size_t i, struct sheaf_socket *listener)
{
    const uint64_t deadline = sheaf_now() + PATIENCE;
    struct sheaf_endpoint server = {.port = 80};
    struct sheaf_link *far;
    char text[128];
    snprintf(text, sizeof text, "ring:%s/%zu,listen,addr=10.0.%zu.1/24", scene.folder, i, i);
    assert_int_equal(sheaf_link_open(scene.near, text, &scene.links[i], NULL), 0);
    snprintf(text, sizeof text, "ring:%s/%zu,addr=10.0.%zu.2/24", scene.folder, i, i);
    assert_int_equal(sheaf_link_open(scene.far, text, &far, NULL), 0);
    while (!sheaf_link_is_up(far) || !sheaf_link_is_up(scene.links[i]))
        turn(deadline);
    snprintf(text, sizeof text, "10.0.%zu.1", i);
    assert_int_equal(sheaf_address_parse(text, &server.address), 0);
    assert_int_equal(sheaf_socket_new(scene.far, SHEAF_TCP, &scene.senders[i]), 0);
    assert_int_equal(sheaf_set_option(scene.senders[i], SHEAF_NO_DELAY, 1), 0);
    assert_int_equal(sheaf_connect(scene.senders[i], &server), 0);
    while (sheaf_accept(listener, &scene.receivers[i]) == -EAGAIN)
        turn(deadline);
}

static void begin(size_t count, void (*deed)(void))
{
    struct sheaf_socket *listener;
    scene = (struct scene){.folder = "/tmp/sheaf-test-XXXXXX", .count = count, .deed = deed};
    scene.first_free_fd = first_free_fd();
    assert_non_null(mkdtemp(scene.folder));
    assert_int_equal(sheaf_loop_new(&scene.loop), 0);
    assert_int_equal(sheaf_loop_new(&scene.far_loop), 0);
    assert_int_equal(sheaf_loop_new_stack(scene.loop, NULL, &scene.near), 0);
    assert_int_equal(sheaf_loop_new_stack(scene.far_loop, NULL, &scene.far), 0);
    assert_int_equal(sheaf_socket_new(scene.near, SHEAF_TCP, &listener), 0);
    assert_int_equal(sheaf_bind(listener, &(struct sheaf_endpoint){.port = 80}), 0);
    assert_int_equal(sheaf_listen(listener, 1), 0);
    for (size_t i = 0; i < count; i++)
        join(i, listener);
}

/* The folder is empty only if every listening link was closed. */
static void finish(void)
{
    sheaf_loop_free(scene.loop);
    sheaf_loop_free(scene.far_loop);
    assert_int_equal(rmdir(scene.folder), 0);
    assert_int_equal(first_free_fd(), scene.first_free_fd);
}

static void do_deed(const struct sheaf_completion *completion, void *context)
{
    (void)completion;
    (void)context;
    scene.completions++;
    scene.deed();
}

/* Two frames wait on each link, and each completes a read. */
static void send_to_all(void)
{
    for (size_t i = 0; i < 2 * scene.count; i++) {
        uint8_t *byte = &scene.bytes[i / 2][i % 2];
        assert_int_equal(sheaf_post_read(scene.receivers[i / 2], byte, 1, do_deed, NULL), 0);
        assert_int_equal(sheaf_send(scene.senders[i / 2], "x", 1), 1);
    }
}

static void close_links(void)
{
    for (size_t i = 0; i < scene.count; i++) {
        sheaf_link_close(scene.links[i]);
        scene.links[i] = NULL;
    }
}

static void free_stack(void)
{
    sheaf_stack_free(scene.near);
}

static void free_loop(void)
{
    sheaf_loop_free(scene.loop);
    scene.loop = NULL;
}

static void cut_batch(void)
{
    stack_stop_receiving(scene.near);
}

static void a_completion_closes_its_link_and_the_next(void **state)
{
    (void)state;
    begin(3, close_links);
    send_to_all();
    assert_int_equal(sheaf_stack_poll(scene.near), 1);
    assert_null(stack_next_link(scene.near, NULL));
    finish();
    assert_int_equal(scene.completions, 6);
}

static void close_on_report(struct sheaf_link *link, const char *reason, void *context)
{
    (void)link;
    (void)context;
    assert_non_null(reason);
    scene.reports++;
    close_links();
}

static void a_link_handler_closes_links_and_hears_no_more(void **state)
{
    (void)state;
    const uint64_t deadline = sheaf_now() + PATIENCE;
    begin(3, NULL);
    for (size_t i = 0; i < scene.count; i++)
        sheaf_link_watch(scene.links[i], close_on_report, NULL);
    sheaf_stack_free(scene.far);
    while (stack_next_link(scene.near, NULL))
        turn(deadline);
    assert_int_equal(scene.reports, 1);
    finish();
}

static void a_completion_frees_its_stack_or_its_loop(void **state)
{
    (void)state;
    for (unsigned variant = 0; variant < 4; variant++) {
        begin(2, variant & 1 ? free_loop : free_stack);
        send_to_all();
        assert_true((variant & 2 ? sheaf_stack_poll(scene.near) : sheaf_loop_run(scene.loop, 0)) >
                    0);
        assert_int_equal(scene.completions, 4);
        finish();
    }
}

static void completions_of_a_stack_that_is_being_freed_free_it_again(void **state)
{
    (void)state;
    void (*const deeds[])(void) = {close_links, free_stack, free_loop};
    for (size_t i = 0; i < ARRAY_LENGTH(deeds); i++) {
        begin(2, deeds[i]);
        send_to_all();
        sheaf_stack_free(scene.near);
        assert_int_equal(scene.completions, 4);
        finish();
    }
}

static void free_loop_when_ready(int fd, unsigned events, void *context)
{
    (void)fd;
    (void)events;
    (void)context;
    free_loop();
}

static void a_watch_frees_its_loop(void **state)
{
    (void)state;
    struct sheaf_watch *watch;
    begin(1, NULL);
    const int fd = eventfd(1, 0);
    assert_int_equal(
        sheaf_watch_new(scene.loop, fd, SHEAF_READABLE, free_loop_when_ready, NULL, &watch), 0);
    while (scene.loop)
        assert_true(sheaf_loop_run(scene.loop, sheaf_now() + PATIENCE) > 0);
    close(fd);
    finish();
}

/* Among many links the idle ones rest, and those are polled apart from the others. */
static void a_cut_ends_the_poll_for_every_link_and_each_gets_its_turn(void **state)
{
    (void)state;
    for (size_t count = 3; count <= LINKS_MAX; count *= 4) {
        begin(count, cut_batch);
        for (int i = 0; i < 100; i++)
            turn(NEVER);
        send_to_all();
        for (unsigned polls = 1; polls <= 2 * count; polls++) {
            assert_int_equal(sheaf_stack_poll(scene.near), 1);
            assert_int_equal(scene.completions, polls);
            for (size_t i = 0; polls == count && i < count; i++)
                assert_int_equal(scene.bytes[i][0], 'x');
        }
        finish();
    }
}

static int count_frame(void *context, const struct sheaf_frame *frame)
{
    (void)frame;
    ++*(unsigned *)context;
    return 0;
}

static void send_close_and_send(struct sheaf_socket *socket, unsigned events, void *context)
{
    (void)events;
    struct sheaf_datagram datagram = {.data = "x", .length = 1, .peer.port = 9};
    assert_int_equal(sheaf_address_parse("192.0.2.2", &datagram.peer.address), 0);
    assert_int_equal(sheaf_send_datagrams(socket, &datagram, 1), 1);
    sheaf_link_close(context);
    sheaf_send_datagrams(socket, &datagram, 1);
}

static void the_callers_link_transmits_nothing_once_a_handler_has_closed_it(void **state)
{
    (void)state;
    unsigned frames = 0;
    const struct sheaf_link_options options = {.size = sizeof options,
                                               .transmit = count_frame,
                                               .context = &frames,
                                               .flags = SHEAF_LINK_BARE_IP};
    struct sheaf_address address;
    struct sheaf_link *link;
    struct sheaf_socket *socket;
    begin(0, NULL);
    assert_int_equal(sheaf_link_new(scene.near, &options, &link), 0);
    assert_int_equal(sheaf_address_parse("192.0.2.1", &address), 0);
    assert_int_equal(sheaf_link_add_address(link, &address, 24), 0);
    assert_int_equal(sheaf_socket_new(scene.near, SHEAF_UDP, &socket), 0);
    sheaf_socket_watch(socket, send_close_and_send, link);
    assert_int_equal(sheaf_link_input(link, NULL, 0), 0);
    assert_null(stack_next_link(scene.near, NULL));
    assert_int_equal(frames, 1);
    finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_completion_closes_its_link_and_the_next),
        cmocka_unit_test(a_link_handler_closes_links_and_hears_no_more),
        cmocka_unit_test(a_completion_frees_its_stack_or_its_loop),
        cmocka_unit_test(completions_of_a_stack_that_is_being_freed_free_it_again),
        cmocka_unit_test(a_watch_frees_its_loop),
        cmocka_unit_test(a_cut_ends_the_poll_for_every_link_and_each_gets_its_turn),
        cmocka_unit_test(the_callers_link_transmits_nothing_once_a_handler_has_closed_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
