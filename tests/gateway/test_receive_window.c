/* Tests when a connection that sends counts as idle, and so loses its receive window. */
#include "gateway/tcp/relay.h"
#include "support/check.h"

static void a_use_with_an_older_clock_reading_makes_no_sender_idle(void **state)
{
    struct sheaf_loop *loop;
    struct sheaf_stack *stack;
    struct sheaf_link *link;
    struct sheaf_socket *listener;
    struct sheaf_error error;
    struct sheaf_endpoint server = {.port = 80};
    struct windows windows;
    struct window pair[2] = {0};
    (void)state;
    assert_int_equal(sheaf_loop_new(&loop), 0);
    assert_int_equal(sheaf_loop_new_stack(loop, NULL, &stack), 0);
    assert_int_equal(sheaf_link_open(stack, "loop,addr=10.0.0.1/24", &link, &error), 0);
    assert_int_equal(sheaf_address_parse("10.0.0.1", &server.address), 0);
    assert_int_equal(sheaf_socket_new(stack, SHEAF_TCP, &listener), 0);
    assert_int_equal(sheaf_bind(listener, &server), 0);
    assert_int_equal(sheaf_listen(listener, 2), 0);
    windows_init(&windows, link);
    const uint64_t deadline = sheaf_now() + 20 * SECOND;
    for (size_t i = 0; i < ARRAY_LENGTH(pair); i++) {
        struct sheaf_socket *client;
        assert_int_equal(sheaf_socket_new(stack, SHEAF_TCP, &client), 0);
        assert_int_equal(sheaf_connect(client, &server), 0);
        while (sheaf_accept(listener, &pair[i].socket) < 0)
            assert_true(sheaf_loop_run(loop, deadline) > 0);
        window_open(&windows, &pair[i], MIB);
    }

    window_use(&windows, &pair[0], 4 * MIB, 0, 10 * SECOND);
    assert_int_equal(pair[0].size, MIB);
    window_use(&windows, &pair[1], 4 * MIB, 0, 10 * SECOND - MICROSECOND);
    assert_int_equal(pair[0].size, MIB);
    window_use(&windows, &pair[1], 4 * MIB, 0, 11 * SECOND);
    assert_int_equal(pair[0].size, windows.least_size);
    sheaf_loop_free(loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_use_with_an_older_clock_reading_makes_no_sender_idle),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
