/* What POSIX allows and Sheaf does, where glibc's one blocked thread for each descriptor cannot. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "fixture.h"

#define LARGE (16 * MIB) /* more than the far end's window */
#define PENDING_MAX 65536

static void a_pending_read_holds_up_no_write(void **state)
{
    const struct ends *ends = *state;
    struct aiocb read = block_for(ends->near, LIO_READ, &(char){0}, 1);
    struct aiocb write = block_for(ends->near, LIO_WRITE, "ask", 3);
    fcntl(ends->near, F_SETFL, O_NONBLOCK);
    start(&read);
    start(&write);
    assert_int_equal(wait_for_result(&write), 3);
    expect_text(ends->far, "ask");
    send_text(ends->far, "x");
    assert_int_equal(wait_for_result(&read), 1);
}

static void plain_calls_come_after_earlier_requests(void **state)
{
    const struct ends *ends = *state;
    uint8_t *bytes = pattern_new(20000);
    char text[4] = "";
    struct aiocb write = block_for(ends->near, LIO_WRITE, bytes, 20000);
    struct aiocb read = block_for(ends->near, LIO_READ, text, 3);
    start(&write);
    send_text(ends->near, "after");
    expect_pattern(ends->far, 0, 20000);
    expect_text(ends->far, "after");
    assert_int_equal(wait_for_result(&write), 20000);
    free(bytes);
    start(&read);
    send_text(ends->far, "onetwo");
    expect_text(ends->near, "two");
    assert_int_equal(wait_for_result(&read), 3);
    assert_string_equal(text, "one");
}

static void every_read_can_be_cancelled(void **state)
{
    const struct ends *ends = *state;
    char shared[4] = "";
    struct aiocb reads[2];
    for (size_t i = 0; i < 2; i++) {
        reads[i] = block_for(ends->near, LIO_READ, shared, sizeof shared);
        start(&reads[i]);
    }
    const int copy = dup(ends->near);
    assert_int_equal(aio_cancel(copy, NULL), AIO_ALLDONE);
    close(copy);
    assert_int_equal(aio_cancel(ends->near, &reads[1]), AIO_CANCELED);
    assert_int_equal(aio_error(&reads[0]), EINPROGRESS);
    assert_int_equal(aio_error(&reads[1]), ECANCELED);
    start(&reads[1]);
    assert_int_equal(aio_cancel(ends->near, NULL), AIO_CANCELED);
    assert_int_equal(aio_error(&reads[0]), ECANCELED);
    assert_int_equal(aio_error(&reads[1]), ECANCELED);
    send_text(ends->far, "kept");
    expect_text(ends->near, "kept");
}

static void only_a_write_that_has_not_begun_is_cancelled(void **state)
{
    const struct ends *ends = *state;
    uint8_t *bytes = pattern_new(LARGE);
    struct aiocb begun = block_for(ends->near, LIO_WRITE, bytes, LARGE);
    struct aiocb waiting = begun;
    start(&begun);
    start(&waiting);
    assert_int_equal(aio_cancel(ends->near, &begun), AIO_NOTCANCELED);
    assert_int_equal(aio_cancel(ends->near, NULL), AIO_NOTCANCELED);
    assert_int_equal(aio_error(&waiting), ECANCELED);
    expect_pattern(ends->far, 0, LARGE);
    assert_int_equal(wait_for_result(&begun), LARGE);
    free(bytes);
    send_text(ends->near, "end");
    expect_text(ends->far, "end");
}

static void closing_cancels_reads_and_delivers_writes(void **state)
{
    struct ends *ends = *state;
    uint8_t *bytes = pattern_new(LARGE);
    struct aiocb read = block_for(ends->near, LIO_READ, &(char){0}, 1);
    struct aiocb write = block_for(ends->near, LIO_WRITE, bytes, LARGE);
    start(&read);
    start(&write);
    close(ends->near);
    ends->near = -1;
    assert_int_equal(aio_error(&read), ECANCELED);
    expect_pattern(ends->far, 0, LARGE);
    assert_int_equal(wait_for_result(&write), LARGE);
    assert_int_equal(recv(ends->far, bytes, 1, 0), 0);
    free(bytes);
}

static void a_reset_fails_a_pending_write(void **state)
{
    struct ends *ends = *state;
    uint8_t *bytes = pattern_new(LARGE);
    struct aiocb write = block_for(ends->near, LIO_WRITE, bytes, LARGE);
    start(&write);
    expect_pattern(ends->far, 0, 1);
    close(ends->far);
    ends->far = -1;
    assert_int_equal(wait_for_result(&write), -ECONNRESET);
    free(bytes);
}

static void one_request_too_many_is_refused(void **state)
{
    const struct ends *ends = *state;
    struct aiocb *reads = calloc(PENDING_MAX + 1, sizeof *reads);
    char byte = 0;
    assert_non_null(reads);
    for (size_t i = 0; i <= PENDING_MAX; i++) {
        reads[i] = block_for(ends->near, LIO_READ, &byte, 1);
        assert_int_equal(aio_read(&reads[i]), i < PENDING_MAX ? 0 : -1);
    }
    assert_int_equal(errno, EAGAIN);
    assert_int_equal(aio_cancel(ends->near, NULL), AIO_CANCELED);
    assert_int_equal(aio_error(&reads[PENDING_MAX - 1]), ECANCELED);
    free(reads);
}

static void a_child_leaves_the_parents_requests_alone(void **state)
{
    const struct ends *ends = *state;
    struct aiocb read = block_for(ends->near, LIO_READ, &(char){0}, 1);
    start(&read);
    const pid_t child = fork();
    if (child == 0) {
        const int result = aio_suspend((const struct aiocb *const[]){&read}, 1, NULL);
        _exit(result == 0 && aio_error(&read) == ECANCELED && close(ends->near) == 0 ? 0 : 1);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    send_text(ends->far, "x");
    assert_int_equal(wait_for_result(&read), 1);
}

int run_beyond_glibc(void)
{
    const struct CMUnitTest cases[] = {
        STREAM_CASE(a_pending_read_holds_up_no_write),
        DATAGRAM_CASE(a_pending_read_holds_up_no_write),
        STREAM_CASE(plain_calls_come_after_earlier_requests),
        STREAM_CASE(every_read_can_be_cancelled),
        DATAGRAM_CASE(every_read_can_be_cancelled),
        STREAM_CASE(only_a_write_that_has_not_begun_is_cancelled),
        STREAM_CASE(closing_cancels_reads_and_delivers_writes),
        STREAM_CASE(a_reset_fails_a_pending_write),
        STREAM_CASE(one_request_too_many_is_refused),
        DATAGRAM_CASE(one_request_too_many_is_refused),
        STREAM_CASE(a_child_leaves_the_parents_requests_alone),
    };
    return cmocka_run_group_tests(cases, NULL, NULL);
}
