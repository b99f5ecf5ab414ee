/* Reads, writes and their ends, where Sheaf must do as glibc does on the kernel. */
#include <limits.h>
#include <stdlib.h>

#include "fixture.h"

static void reads_fill_in_order_and_end_with_the_stream(void **state)
{
    const struct ends *ends = *state;
    char text[4][4] = {""};
    struct aiocb reads[4];
    for (size_t i = 0; i < 4; i++) {
        reads[i] = block_for(ends->near, LIO_READ, text[i], 3);
        reads[i].aio_offset = 1000; /* means nothing on a socket */
        start(&reads[i]);
        assert_int_equal(aio_error(&reads[i]), EINPROGRESS);
    }
    send_text(ends->far, "onetw");
    assert_int_equal(wait_for_result(&reads[0]), 3);
    assert_int_equal(wait_for_result(&reads[1]), 2);
    assert_string_equal(text[0], "one");
    assert_string_equal(text[1], "tw");
    assert_int_equal(aio_error(&reads[2]), EINPROGRESS);
    shutdown(ends->far, SHUT_WR);
    assert_int_equal(wait_for_result(&reads[2]), 0);
    assert_int_equal(wait_for_result(&reads[3]), 0);
    start(&reads[0]);
    assert_int_equal(wait_for_result(&reads[0]), 0);
}

static void reads_stop_at_an_urgent_byte_and_skip_it(void **state)
{
    const struct ends *ends = *state;
    char text[2][8] = {""};
    struct aiocb reads[2];
    for (size_t i = 0; i < 2; i++) {
        reads[i] = block_for(ends->near, LIO_READ, text[i], sizeof text[i] - 1);
        start(&reads[i]);
    }
    assert_int_equal(send(ends->far, "one!", 4, MSG_OOB), 4);
    assert_int_equal(wait_for_result(&reads[0]), 3);
    send_text(ends->far, "two");
    assert_int_equal(wait_for_result(&reads[1]), 3);
    assert_memory_equal(text[0], "one", 3);
    assert_memory_equal(text[1], "two", 3);
}

static void plain_reads_and_requests_share_the_stream(void **state)
{
    const struct ends *ends = *state;
    char text[4] = "";
    struct aiocb read = block_for(ends->near, LIO_READ, text, 3);
    send_text(ends->far, "onetwosix");
    expect_text(ends->near, "one");
    assert_int_equal(recv(ends->near, text, 1, MSG_PEEK), 1);
    start(&read);
    assert_int_equal(wait_for_result(&read), 3);
    assert_string_equal(text, "two");
    expect_text(ends->near, "six");
}

static void writes_of_any_size_arrive_in_order(void **state)
{
    static const size_t sizes[] = {1, 5 * MIB + 1, 100, 0, 70000, 16 * KIB, 3};
    const struct ends *ends = *state;
    uint8_t *bytes = pattern_new(6 * MIB);
    struct aiocb writes[ARRAY_LENGTH(sizes)];
    size_t total = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(sizes); total += sizes[i++]) {
        writes[i] = block_for(ends->near, LIO_WRITE, bytes + total, sizes[i]);
        start(&writes[i]);
    }
    expect_pattern(ends->far, 0, total);
    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++)
        assert_int_equal(wait_for_result(&writes[i]), sizes[i]);
    free(bytes);
    send_text(ends->near, "end");
    expect_text(ends->far, "end");
}

static void an_empty_read_takes_nothing(void **state)
{
    const struct ends *ends = *state;
    struct aiocb read = block_for(ends->near, LIO_READ, &(char){0}, 0);
    start(&read);
    assert_int_equal(wait_for_result(&read), 0);
    send_text(ends->far, "kept");
    expect_text(ends->near, "kept");
}

static void a_reset_is_reported_once_and_raises_no_sigpipe(void **state)
{
    struct ends *ends = *state;
    char text[8] = "";
    struct aiocb first = block_for(ends->near, LIO_READ, text, 4);
    struct aiocb second = block_for(ends->near, LIO_READ, text + 4, 4);
    start(&first);
    start(&second);
    const struct linger at_once = {.l_onoff = 1};
    setsockopt(ends->far, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    close(ends->far);
    ends->far = -1;
    assert_int_equal(wait_for_result(&first), -ECONNRESET);
    assert_int_equal(wait_for_result(&second), 0);
    struct aiocb write = block_for(ends->near, LIO_WRITE, "late", 4);
    start(&write);
    assert_int_equal(wait_for_result(&write), -EPIPE);
}

static void shutdown_ends_reads_and_fails_writes(void **state)
{
    static char large[100000];
    const struct ends *ends = *state;
    struct aiocb read = block_for(ends->near, LIO_READ, large, sizeof large);
    struct aiocb write = block_for(ends->near, LIO_WRITE, large, sizeof large);
    start(&read);
    assert_int_equal(shutdown(ends->near, SHUT_RDWR), 0);
    assert_int_equal(wait_for_result(&read), 0);
    start(&read);
    assert_int_equal(wait_for_result(&read), 0);
    start(&write);
    assert_int_equal(wait_for_result(&write), -EPIPE);
}

static void mistakes_have_linuxs_errors(void **state)
{
    const struct ends *ends = *state;
    struct aiocb read = block_for(listen_beside(ends), LIO_READ, &(char){0}, 1);
    start(&read);
    assert_int_equal(wait_for_result(&read), -ENOTCONN);
    close(read.aio_fildes);
    start(&read);
    assert_int_equal(wait_for_result(&read), -EBADF);

    read.aio_fildes = ends->near;
    read.aio_reqprio = AIO_PRIO_DELTA_MAX + 1;
    assert_int_equal(aio_read(&read), -1);
    assert_int_equal(errno, EINVAL);
    assert_int_equal(aio_error(&read), EINVAL);

    struct aiocb write = block_for(ends->near, LIO_WRITE, NULL, 1);
    start(&write);
    assert_int_equal(wait_for_result(&write), -EFAULT);
}

static void a_cancelled_read_takes_no_data(void **state)
{
    const struct ends *ends = *state;
    char text[3][4] = {""};
    struct aiocb reads[3];
    for (size_t i = 0; i < 3; i++) {
        reads[i] = block_for(ends->near, LIO_READ, text[i], 3);
        start(&reads[i]);
    }
    assert_int_equal(aio_cancel(ends->far, &reads[1]), -1);
    assert_int_equal(errno, EINVAL);
    assert_int_equal(aio_cancel(ends->near, &reads[1]), AIO_CANCELED);
    assert_int_equal(aio_error(&reads[1]), ECANCELED);
    assert_int_equal(aio_return(&reads[1]), -1);
    send_text(ends->far, "one");
    assert_int_equal(wait_for_result(&reads[0]), 3);
    send_text(ends->far, "two");
    assert_int_equal(wait_for_result(&reads[2]), 3);
    assert_string_equal(text[1], "");
    assert_string_equal(text[2], "two");
    assert_int_equal(aio_cancel(ends->near, &reads[2]), AIO_ALLDONE);
    assert_int_equal(aio_cancel(ends->near, NULL), AIO_ALLDONE);
}

static void requests_go_on_while_the_program_computes(void **state)
{
    const struct ends *ends = *state;
    struct aiocb read = block_for(ends->near, LIO_READ, &(char){0}, 1);
    start(&read);
    send_text(ends->far, "x");
    while (aio_error(&read) == EINPROGRESS)
        continue;
    assert_int_equal(aio_return(&read), 1);
}

static void the_64_bit_names_do_the_same(void **state)
{
    const struct ends *ends = *state;
    char text[] = "out";
    struct aiocb64 block = {.aio_fildes = ends->near, .aio_buf = text, .aio_nbytes = 3};
    const struct aiocb64 *const list[] = {&block};
    assert_int_equal(aio_write64(&block), 0);
    assert_int_equal(aio_suspend64(list, 1, NULL), 0);
    expect_text(ends->far, "out");
    assert_int_equal(aio_read64(&block), 0);
    assert_int_equal(aio_error64(&block), EINPROGRESS);
    send_text(ends->far, "in!");
    assert_int_equal(aio_suspend64(list, 1, NULL), 0);
    assert_int_equal(aio_return64(&block), 3);
    assert_int_equal(aio_cancel64(ends->near, &block), AIO_ALLDONE);
    block.aio_lio_opcode = LIO_WRITE;
    assert_int_equal(lio_listio64(LIO_WAIT, (struct aiocb64 *const[]){&block}, 1, NULL), 0);
    expect_text(ends->far, "in!");
}

static void a_request_is_one_datagram(void **state)
{
    static char huge[65508];
    const struct ends *ends = *state;
    char text[2][8] = {""};
    struct aiocb cut = block_for(ends->near, LIO_READ, text[0], 3);
    struct aiocb whole = block_for(ends->near, LIO_READ, text[1], 7);
    start(&cut);
    start(&whole);
    send_text(ends->far, "first");
    send_text(ends->far, "next");
    assert_int_equal(wait_for_result(&cut), 3);
    assert_int_equal(wait_for_result(&whole), 4);
    assert_string_equal(text[0], "fir");
    assert_string_equal(text[1], "next");

    struct aiocb write = block_for(ends->near, LIO_WRITE, "reply", 5);
    start(&write);
    assert_int_equal(wait_for_result(&write), 5);
    expect_text(ends->far, "reply");
    write = block_for(ends->near, LIO_WRITE, huge, sizeof huge);
    start(&write);
    assert_int_equal(wait_for_result(&write), -EMSGSIZE);
}

static void a_closed_port_fails_a_read_of_datagrams(void **state)
{
    struct ends *ends = *state;
    struct aiocb read = block_for(ends->near, LIO_READ, &(char){0}, 1);
    close(ends->far);
    ends->far = -1;
    start(&read);
    send_text(ends->near, "anybody?");
    assert_int_equal(wait_for_result(&read), -ECONNREFUSED);
}

int run_requests(void)
{
    const struct CMUnitTest cases[] = {
        STREAM_CASE(reads_fill_in_order_and_end_with_the_stream),
        STREAM_CASE(reads_stop_at_an_urgent_byte_and_skip_it),
        STREAM_CASE(plain_reads_and_requests_share_the_stream),
        STREAM_CASE(writes_of_any_size_arrive_in_order),
        STREAM_CASE(an_empty_read_takes_nothing),
        STREAM_CASE(a_reset_is_reported_once_and_raises_no_sigpipe),
        STREAM_CASE(shutdown_ends_reads_and_fails_writes),
        STREAM_CASE(mistakes_have_linuxs_errors),
        STREAM_CASE(a_cancelled_read_takes_no_data),
        STREAM_CASE(requests_go_on_while_the_program_computes),
        STREAM_CASE(the_64_bit_names_do_the_same),
        DATAGRAM_CASE(a_request_is_one_datagram),
        DATAGRAM_CASE(a_closed_port_fails_a_read_of_datagrams),
    };
    return cmocka_run_group_tests(cases, NULL, NULL);
}
