/* The stream link against a peer that cuts, merges and stalls its bytes. */
#include <errno.h>
#include <unistd.h>

#include "base/prng.h"
#include "drivers/stream/stream.h"
#include "support/socket_fixture.h"
#include "wire/byte_order.h"

#define TEST(name) static void name(void **state __attribute__((unused)))
#define FRAMES 300

static struct socket_fixture fixture;
static int peer;
static uint8_t bytes[FRAMES * (4 + LINK_FRAME_MAX)];

static void open_link(void)
{
    struct sheaf_error error;
    struct link_queue *link;
    if (stream_link_open(fixture.pool, fixture.poller, &fixture.place, &fixture.settings, &link,
                         &error))
        fail_msg("%s", error.text);
    fixture_set_link(&fixture, link);
}

static void call(void)
{
    peer = unix_connect(&fixture.address, SOCK_STREAM);
    assert_true(peer >= 0);
    fixture_run_until_idle(&fixture);
    assert_true(fixture.link->device->up);
}

static int unopened(void **state)
{
    (void)state;
    socket_fixture_init(&fixture);
    fixture.settings.mtu = LINK_MTU_MAX;
    return 0;
}

static int connected(void **state)
{
    unopened(state);
    open_link();
    call();
    return 0;
}

static int finish(void **state)
{
    (void)state;
    close(peer);
    socket_fixture_finish(&fixture);
    return 0;
}

static size_t length_of(unsigned number)
{
    static const size_t lengths[] = {60, 1514, 1, 9014, 61, LINK_FRAME_MAX, 1514};
    return lengths[number % ARRAY_LENGTH(lengths)];
}

static size_t put_frame(size_t at, size_t length, unsigned number)
{
    store32(bytes + at, (uint32_t)length);
    numbered_fill(bytes + at + 4, length, number);
    return at + 4 + length;
}

static void write_bytes(size_t from, size_t to)
{
    while (from < to) {
        const ssize_t taken = send(peer, bytes + from, to - from, MSG_NOSIGNAL);
        assert_true(taken > 0);
        from += (size_t)taken;
        fixture_run_until_idle(&fixture);
    }
}

TEST(frames_arrive_whole_however_they_are_cut)
{
    struct prng prng = {1};
    size_t total = 0;
    for (unsigned i = 0; i < FRAMES; i++)
        total = put_frame(total, length_of(i), i);
    for (size_t at = 0, next; at < total; at = next) {
        const size_t longest = prng_next(&prng) % 2 ? 7 : 100000;
        next = at + 1 + prng_next(&prng) % longest;
        write_bytes(at, MIN(next, total));
    }
    for (unsigned i = 0; i < FRAMES; i++)
        fixture_expect_frame(&fixture, length_of(i), i);
    assert_null(fixture.received.head);
    assert_int_equal(counters_total_copied(fixture.counters), 0);
}

TEST(a_stalled_peer_gets_every_frame_later)
{
    size_t total = 0;
    size_t got = 0;
    for (unsigned i = 0; i < FRAMES; i++) {
        link_send(fixture.link, fixture_numbered_frame(&fixture, length_of(i), i));
        total += 4 + length_of(i);
    }
    fixture_run_until_idle(&fixture);
    assert_false(link_has_room(fixture.link));
    while (got < total) {
        const ssize_t length = read(peer, bytes + got, 30011);
        assert_true(length > 0);
        got += (size_t)length;
        fixture_run_until_idle(&fixture);
    }
    for (size_t i = 0, at = 0; i < FRAMES; at += 4 + length_of((unsigned)i++)) {
        assert_int_equal(load32(bytes + at), length_of((unsigned)i));
        numbered_assert(bytes + at + 4, length_of((unsigned)i), (unsigned)i);
    }
    assert_false(link_is_sending(fixture.link));
    assert_int_equal(counters_total_dropped(fixture.counters), 0);
}

TEST(frames_that_no_link_could_carry_are_dropped_alone)
{
    write_bytes(0, put_frame(put_frame(put_frame(0, 0, 0), 69632, 0), 60, 7));
    fixture_expect_frame(&fixture, 60, 7);
    assert_int_equal(fixture.counters->dropped[DROP_BAD_FRAME], 2);
}

TEST(an_impossible_length_closes_the_link)
{
    store32(bytes, 69633);
    write_bytes(0, 4);
    fixture_assert_down(&fixture, "impossible frame length");
    assert_int_equal(read(peer, bytes, 1), 0);
}

TEST(the_next_peer_starts_in_step)
{
    write_bytes(0, put_frame(put_frame(0, 60, 1), 100, 2) - 1);
    for (unsigned i = 0; i < 20; i++)
        link_send(fixture.link, fixture_numbered_frame(&fixture, 50001, i));
    fixture_run_until_idle(&fixture);
    close(peer);
    call();
    write_bytes(0, put_frame(0, 70, 3));
    fixture_expect_frame(&fixture, 60, 1);
    fixture_expect_frame(&fixture, 70, 3);
    link_send(fixture.link, fixture_numbered_frame(&fixture, 80, 4));
    fixture_run_until_idle(&fixture);
    assert_int_equal(read(peer, bytes, sizeof bytes), 84);
    numbered_assert(bytes + 4, 80, 4);
}

TEST(a_second_peer_is_hung_up_on)
{
    const int second = unix_connect(&fixture.address, SOCK_STREAM);
    fixture_run_until_idle(&fixture);
    assert_int_equal(read(second, bytes, 1), 0);
    close(second);
    write_bytes(0, put_frame(0, 60, 1));
    fixture_expect_frame(&fixture, 60, 1);
}

TEST(a_frame_without_memory_is_lost_alone)
{
    write_bytes(0, put_frame(0, 60, 0));
    fixture_expect_frame(&fixture, 60, 0);
    fixture.pool_fixture.heap.fail_from = fixture.pool_fixture.heap.allocations + 2;
    write_bytes(0, put_frame(0, 60, 1));
    fixture.pool_fixture.heap.fail_from = 0;
    assert_int_equal(fixture.counters->dropped[DROP_NO_MEMORY], 1);
    write_bytes(0, put_frame(0, 60, 2));
    fixture_expect_frame(&fixture, 60, 2);
}

TEST(a_connecting_link_finds_each_listener_in_turn)
{
    struct unix_listener listener;
    struct sheaf_error error;
    fixture.place.connects = true;
    open_link();
    for (unsigned round = 0; round < 2; round++) {
        fixture_run_until_idle(&fixture);
        assert_false(fixture.link->device->up);
        assert_int_equal(unix_listen(&listener, &fixture.address, SOCK_STREAM, &error), 0);
        pool_fixture_advance(&fixture.pool_fixture, 100 * MILLISECOND);
        fixture_run_until_idle(&fixture);
        peer = unix_accept(&listener);
        unix_listener_close(&listener, &fixture.address);
        write_bytes(0, put_frame(0, 60, round));
        fixture_expect_frame(&fixture, 60, round);
        shutdown(peer, SHUT_RDWR);
        if (round == 0)
            close(peer);
    }
}

#define CASE(test, setup) cmocka_unit_test_setup_teardown(test, setup, finish)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(frames_arrive_whole_however_they_are_cut, connected),
        CASE(a_stalled_peer_gets_every_frame_later, connected),
        CASE(frames_that_no_link_could_carry_are_dropped_alone, connected),
        CASE(an_impossible_length_closes_the_link, connected),
        CASE(the_next_peer_starts_in_step, connected),
        CASE(a_second_peer_is_hung_up_on, connected),
        CASE(a_frame_without_memory_is_lost_alone, connected),
        CASE(a_connecting_link_finds_each_listener_in_turn, unopened),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
