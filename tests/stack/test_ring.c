/* Tests the copy budget of TCP over a real ring link, between two stacks of one loop. */
#include "support/packet_script.h"

#include <sheaf/host.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/sockets.h"
#include "api/stack.h"

#define LENGTH SCRIPT_STREAM_SIZE
#define TIMEOUT (60 * SECOND)

struct end {
    struct sheaf_stack *stack;
    struct sheaf_link *link;
    struct sheaf_socket *socket;
};

static struct sheaf_loop *loop;
static uint64_t give_up;
static uint8_t received[LENGTH];

static void turn(void)
{
    assert_true(sheaf_now() < give_up);
    assert_true(sheaf_loop_run(loop, sheaf_now() + MILLISECOND) >= 0);
}

static struct end open_end(const char *path, const char *options)
{
    const struct sheaf_stack_options audited = {.size = sizeof audited,
                                                .flags = SHEAF_STACK_SELF_CHECK};
    struct end end;
    char spec[200];
    snprintf(spec, sizeof spec, "ring:%s/link,%s", path, options);
    assert_int_equal(sheaf_loop_new_stack(loop, &audited, &end.stack), 0);
    assert_int_equal(sheaf_link_open(end.stack, spec, &end.link, NULL), 0);
    assert_int_equal(sheaf_socket_new(end.stack, SHEAF_TCP, &end.socket), 0);
    return end;
}

static void read_on(const struct sheaf_completion *completion, void *socket)
{
    assert_true(completion->result >= 0);
    script.read += (size_t)completion->result;
    if (script.read < LENGTH)
        assert_int_equal(
            sheaf_post_read(socket, received + script.read, LENGTH - script.read, read_on, socket),
            0);
}

static struct sheaf_stats stats_of(const struct end *end)
{
    struct sheaf_stats stats = {.size = sizeof stats};
    assert_null(sheaf_stack_fault(end->stack));
    assert_int_equal(sheaf_stack_stats(end->stack, &stats), 0);
    return stats;
}

static void transfer(const struct end *from, const struct end *to, bool from_link_memory)
{
    struct sheaf_tcp_info figures = {.size = sizeof figures};
    void *source = from_link_memory ? sheaf_buffer_new(from->link, LENGTH) : script_stream;
    assert_non_null(source);
    memmove(source, script_stream, LENGTH);
    memset(received, 0, LENGTH);
    assert_int_equal(sheaf_post_read(to->socket, received, LENGTH, read_on, to->socket), 0);
    assert_int_equal(sheaf_post_write(from->socket, source, LENGTH, record_completion, NULL), 0);
    while (script.read < LENGTH || !script.completed)
        turn();
    assert_memory_equal(received, script_stream, LENGTH);
    assert_int_equal(script.completions[0].result, LENGTH);
    assert_int_equal(script.completions[0].flags, from_link_memory ? 0 : SHEAF_COPIED);
    assert_int_equal(stats_of(to).bytes_placed, LENGTH);
    assert_int_equal(stats_of(to).bytes_copied, LENGTH);
    /* A stalled machine can cause a tail probe, which is copied again. */
    assert_int_equal(sheaf_tcp_info(from->socket, &figures), 0);
    if (from_link_memory)
        assert_int_equal(stats_of(from).bytes_copied, 0);
    else
        assert_in_range(stats_of(from).bytes_copied, LENGTH,
                        LENGTH + figures.retransmits * figures.segment_size);
}

static void transfer_link_memory(const struct end *from, const struct end *to)
{
    transfer(from, to, true);
}

static void transfer_ordinary_memory(const struct end *from, const struct end *to)
{
    transfer(from, to, false);
}

#define SHORT_READ 4096

static void read_a_little(const struct sheaf_completion *completion, void *socket)
{
    assert_true(completion->result >= 0);
    script.read += (size_t)completion->result;
    const size_t length = MIN(LENGTH - script.read, SHORT_READ);
    if (length)
        assert_int_equal(
            sheaf_post_read(socket, received + script.read, length, read_a_little, socket), 0);
}

static void transfer_to_short_reads(const struct end *from, const struct end *to)
{
    read_a_little(&(struct sheaf_completion){0}, to->socket);
    assert_int_equal(sheaf_post_write(from->socket, script_stream, LENGTH, record_completion, NULL),
                     0);
    while (script.read < LENGTH || !script.completed)
        turn();
    assert_memory_equal(received, script_stream, LENGTH);
    assert_int_equal(stats_of(to).bytes_placed, LENGTH);
    assert_int_equal(stats_of(to).bytes_copied, LENGTH);
}

static void cut_batch(const struct sheaf_completion *completion, void *stack)
{
    assert_int_equal(completion->result, 1);
    stack_stop_receiving(stack);
}

static void send_three_frames(const struct end *from, const struct end *to)
{
    assert_int_equal(sheaf_set_option(from->socket, SHEAF_NO_DELAY, 1), 0);
    assert_int_equal(sheaf_post_read(to->socket, received, 1, cut_batch, to->stack), 0);
    for (int i = 0; i < 3; i++)
        assert_int_equal(sheaf_send(from->socket, "x", 1), 1);
    assert_int_equal(sheaf_stack_poll(to->stack), 1);
    assert_int_equal(stats_of(to).bytes_placed, 1);
    assert_int_equal(sheaf_recv(to->socket, received, 3), -EAGAIN);
    assert_int_equal(sheaf_stack_poll(to->stack), 1);
    assert_int_equal(sheaf_recv(to->socket, received, 3), 2);
}

static void send_message(const struct end *from, const struct end *to, size_t length)
{
    assert_int_equal(sheaf_send(from->socket, script_stream + length, length), length);
    ptrdiff_t got;
    while ((got = sheaf_recv(to->socket, received, LENGTH)) == -EAGAIN)
        turn();
    assert_int_equal(got, length);
    assert_memory_equal(received, script_stream + length, length);
}

static void exchange_messages(const struct end *from, const struct end *to)
{
    for (size_t length = 1; length < 300; length++) {
        send_message(from, to, length);
        send_message(to, from, length);
    }
    assert_null(sheaf_stack_fault(from->stack));
    assert_null(sheaf_stack_fault(to->stack));
}

static void post_one_byte(const struct end *from, const struct end *to)
{
    void *byte = sheaf_buffer_new(from->link, 1);
    assert_int_equal(sheaf_post_write(from->socket, byte, 1, record_completion, NULL), 0);
    while (sheaf_recv(to->socket, received, 1) == -EAGAIN)
        turn();
    while (!script.completed)
        turn();
    assert_int_equal(stats_of(from).bytes_copied, 0);
}

static void cross_ring(bool from_backend, void (*run)(const struct end *from, const struct end *to))
{
    char path[] = "/tmp/sheaf-test-XXXXXX";
    struct sheaf_endpoint server = {.port = 80};
    assert_non_null(mkdtemp(path));
    assert_int_equal(sheaf_loop_new(&loop), 0);
    give_up = sheaf_now() + TIMEOUT;
    struct end back = open_end(path, "listen,addr=192.0.2.1/24");
    struct end front = open_end(path, "addr=192.0.2.2/24");
    struct sheaf_socket *listener = back.socket;
    assert_int_equal(sheaf_address_parse("192.0.2.1", &server.address), 0);
    assert_int_equal(sheaf_bind(listener, &server), 0);
    assert_int_equal(sheaf_listen(listener, 1), 0);
    while (!sheaf_link_is_up(back.link) || !sheaf_link_is_up(front.link))
        turn();
    assert_int_equal(sheaf_connect(front.socket, &server), 0);
    while (sheaf_accept(listener, &back.socket) == -EAGAIN)
        turn();
    run(from_backend ? &back : &front, from_backend ? &front : &back);
    sheaf_loop_free(loop);
    assert_int_equal(rmdir(path), 0);
}

SCRIPT_TEST(link_memory_reaches_the_backend_with_one_copy)
{
    cross_ring(false, transfer_link_memory);
}

SCRIPT_TEST(link_memory_reaches_the_frontend_with_one_copy)
{
    cross_ring(true, transfer_link_memory);
}

SCRIPT_TEST(ordinary_memory_costs_the_frontend_a_copy_and_says_so)
{
    cross_ring(false, transfer_ordinary_memory);
}

SCRIPT_TEST(ordinary_memory_costs_the_backend_a_copy_and_says_so)
{
    cross_ring(true, transfer_ordinary_memory);
}

SCRIPT_TEST(a_frame_that_is_longer_than_the_reads_is_still_placed)
{
    cross_ring(false, transfer_to_short_reads);
}

SCRIPT_TEST(a_handler_can_leave_the_rest_of_a_batch_in_the_ring)
{
    cross_ring(false, send_three_frames);
}

SCRIPT_TEST(messages_arrive_whether_or_not_they_fit_a_header_buffer)
{
    cross_ring(false, exchange_messages);
}

SCRIPT_TEST(the_smallest_posted_write_is_not_copied)
{
    cross_ring(false, post_one_byte);
}

int main(void)
{
    return script_run();
}
