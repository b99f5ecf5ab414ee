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
#define TIMEOUT (30 * SECOND)

static struct fixture {
    char folder[32];
    size_t count;
    struct sheaf_loop *loop;
    struct sheaf_loop *far_loop;
    struct sheaf_stack *near;
    struct sheaf_stack *far;
    struct sheaf_link *links[LINKS_MAX]; /* the near stack's */
    struct sheaf_socket *senders[LINKS_MAX];
    struct sheaf_socket *receivers[LINKS_MAX];
    void (*action)(void);
    unsigned completions;
    unsigned reports;
    int first_free_fd;
    uint8_t bytes[LINKS_MAX][2];
} fixture;

static int first_free_fd(void)
{
    const int fd = eventfd(0, 0);
    close(fd);
    return fd;
}

static void run_once(uint64_t deadline)
{
    assert_true(sheaf_now() < deadline);
    assert_true(sheaf_loop_run(fixture.far_loop, 0) >= 0);
    assert_true(sheaf_loop_run(fixture.loop, 0) >= 0);
}

static void join(size_t i, struct sheaf_socket *listener)
{
    const uint64_t deadline = sheaf_now() + TIMEOUT;
    struct sheaf_endpoint server = {.port = 80};
    struct sheaf_link *far;
    char text[128];
    snprintf(text, sizeof text, "ring:%s/%zu,listen,addr=10.0.%zu.1/24", fixture.folder, i, i);
    assert_int_equal(sheaf_link_open(fixture.near, text, &fixture.links[i], NULL), 0);
    snprintf(text, sizeof text, "ring:%s/%zu,addr=10.0.%zu.2/24", fixture.folder, i, i);
    assert_int_equal(sheaf_link_open(fixture.far, text, &far, NULL), 0);
    while (!sheaf_link_is_up(far) || !sheaf_link_is_up(fixture.links[i]))
        run_once(deadline);
    snprintf(text, sizeof text, "10.0.%zu.1", i);
    assert_int_equal(sheaf_address_parse(text, &server.address), 0);
    assert_int_equal(sheaf_socket_new(fixture.far, SHEAF_TCP, &fixture.senders[i]), 0);
    assert_int_equal(sheaf_set_option(fixture.senders[i], SHEAF_NO_DELAY, 1), 0);
    assert_int_equal(sheaf_connect(fixture.senders[i], &server), 0);
    while (sheaf_accept(listener, &fixture.receivers[i]) == -EAGAIN)
        run_once(deadline);
}

static void begin(size_t count, void (*action)(void))
{
    struct sheaf_socket *listener;
    fixture =
        (struct fixture){.folder = "/tmp/sheaf-test-XXXXXX", .count = count, .action = action};
    fixture.first_free_fd = first_free_fd();
    assert_non_null(mkdtemp(fixture.folder));
    assert_int_equal(sheaf_loop_new(&fixture.loop), 0);
    assert_int_equal(sheaf_loop_new(&fixture.far_loop), 0);
    assert_int_equal(sheaf_loop_new_stack(fixture.loop, NULL, &fixture.near), 0);
    assert_int_equal(sheaf_loop_new_stack(fixture.far_loop, NULL, &fixture.far), 0);
    assert_int_equal(sheaf_socket_new(fixture.near, SHEAF_TCP, &listener), 0);
    assert_int_equal(sheaf_bind(listener, &(struct sheaf_endpoint){.port = 80}), 0);
    assert_int_equal(sheaf_listen(listener, 1), 0);
    for (size_t i = 0; i < count; i++)
        join(i, listener);
}

/* The folder is empty only if every listening link was closed. */
static void finish(void)
{
    sheaf_loop_free(fixture.loop);
    sheaf_loop_free(fixture.far_loop);
    assert_int_equal(rmdir(fixture.folder), 0);
    assert_int_equal(first_free_fd(), fixture.first_free_fd);
}

static void run_action(const struct sheaf_completion *completion, void *context)
{
    (void)completion;
    (void)context;
    fixture.completions++;
    fixture.action();
}

/* Two frames wait on each link, and each completes a read. */
static void send_to_all(void)
{
    for (size_t i = 0; i < 2 * fixture.count; i++) {
        uint8_t *byte = &fixture.bytes[i / 2][i % 2];
        assert_int_equal(sheaf_post_read(fixture.receivers[i / 2], byte, 1, run_action, NULL), 0);
        assert_int_equal(sheaf_send(fixture.senders[i / 2], "x", 1), 1);
    }
}

static void close_links(void)
{
    for (size_t i = 0; i < fixture.count; i++) {
        sheaf_link_close(fixture.links[i]);
        fixture.links[i] = NULL;
    }
}

static void free_stack(void)
{
    sheaf_stack_free(fixture.near);
}

static void free_loop(void)
{
    sheaf_loop_free(fixture.loop);
    fixture.loop = NULL;
}

static void cut_batch(void)
{
    stack_stop_receiving(fixture.near);
}

static void a_completion_closes_its_link_and_the_next(void **state)
{
    (void)state;
    begin(3, close_links);
    send_to_all();
    assert_int_equal(sheaf_stack_poll(fixture.near), 1);
    assert_null(stack_next_link(fixture.near, NULL));
    finish();
    assert_int_equal(fixture.completions, 6);
}

static void close_on_report(struct sheaf_link *link, const char *reason, void *context)
{
    (void)link;
    (void)context;
    assert_non_null(reason);
    fixture.reports++;
    close_links();
}

static void a_link_handler_closes_links_and_is_not_called_again(void **state)
{
    (void)state;
    const uint64_t deadline = sheaf_now() + TIMEOUT;
    begin(3, NULL);
    for (size_t i = 0; i < fixture.count; i++)
        sheaf_link_watch(fixture.links[i], close_on_report, NULL);
    sheaf_stack_free(fixture.far);
    while (stack_next_link(fixture.near, NULL))
        run_once(deadline);
    assert_int_equal(fixture.reports, 1);
    finish();
}

static void a_completion_frees_its_stack_or_its_loop(void **state)
{
    (void)state;
    for (unsigned variant = 0; variant < 4; variant++) {
        begin(2, variant & 1 ? free_loop : free_stack);
        send_to_all();
        assert_true(
            (variant & 2 ? sheaf_stack_poll(fixture.near) : sheaf_loop_run(fixture.loop, 0)) > 0);
        assert_int_equal(fixture.completions, 4);
        finish();
    }
}

static void completions_of_a_stack_that_is_being_freed_free_it_again(void **state)
{
    (void)state;
    void (*const actions[])(void) = {close_links, free_stack, free_loop};
    for (size_t i = 0; i < ARRAY_LENGTH(actions); i++) {
        begin(2, actions[i]);
        send_to_all();
        sheaf_stack_free(fixture.near);
        assert_int_equal(fixture.completions, 4);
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
        sheaf_watch_new(fixture.loop, fd, SHEAF_READABLE, free_loop_when_ready, NULL, &watch), 0);
    while (fixture.loop)
        assert_true(sheaf_loop_run(fixture.loop, sheaf_now() + TIMEOUT) > 0);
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
            run_once(NEVER);
        send_to_all();
        for (unsigned polls = 1; polls <= 2 * count; polls++) {
            assert_int_equal(sheaf_stack_poll(fixture.near), 1);
            assert_int_equal(fixture.completions, polls);
            for (size_t i = 0; polls == count && i < count; i++)
                assert_int_equal(fixture.bytes[i][0], 'x');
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
    assert_int_equal(sheaf_link_new(fixture.near, &options, &link), 0);
    assert_int_equal(sheaf_address_parse("192.0.2.1", &address), 0);
    assert_int_equal(sheaf_link_add_address(link, &address, 24), 0);
    assert_int_equal(sheaf_socket_new(fixture.near, SHEAF_UDP, &socket), 0);
    sheaf_socket_watch(socket, send_close_and_send, link);
    assert_int_equal(sheaf_link_input(link, NULL, 0), 0);
    assert_null(stack_next_link(fixture.near, NULL));
    assert_int_equal(frames, 1);
    finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_completion_closes_its_link_and_the_next),
        cmocka_unit_test(a_link_handler_closes_links_and_is_not_called_again),
        cmocka_unit_test(a_completion_frees_its_stack_or_its_loop),
        cmocka_unit_test(completions_of_a_stack_that_is_being_freed_free_it_again),
        cmocka_unit_test(a_watch_frees_its_loop),
        cmocka_unit_test(a_cut_ends_the_poll_for_every_link_and_each_gets_its_turn),
        cmocka_unit_test(the_callers_link_transmits_nothing_once_a_handler_has_closed_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
