/* iperf3's datagram header, and a receiver's accounting. */
#include <math.h>

#include "iperf/datagram.h"
#include "support/check.h"

static uint64_t deliver(struct arrivals *arrivals, uint64_t sequence, uint64_t transit)
{
    uint8_t datagram[100];
    datagram_stamp(datagram, false, sequence, 50 * SECOND);
    return datagram_count(arrivals, datagram, sizeof datagram, false, 7 * SECOND + transit);
}

static void the_header_is_big_endian(void **state)
{
    (void)state;
    uint8_t datagram[16] = {0};
    datagram_stamp(datagram, false, 0x0102, 3 * SECOND + 4 * MICROSECOND);
    assert_memory_equal(datagram, "\0\0\0\3\0\0\0\4\0\0\1\2\0\0\0\0", 16);
    datagram_stamp(datagram, true, UINT64_C(0x0500000102), 3 * SECOND + 4 * MICROSECOND);
    assert_memory_equal(datagram, "\0\0\0\3\0\0\0\4\0\0\0\5\0\0\1\2", 16);
    struct arrivals arrivals = {0};
    assert_int_equal(datagram_count(&arrivals, datagram, 16, true, 0), UINT64_C(0x0500000102));
}

static void a_gap_is_a_loss_until_its_datagram_comes(void **state)
{
    (void)state;
    struct arrivals arrivals = {0};
    deliver(&arrivals, 1, 0);
    deliver(&arrivals, 5, 0);
    assert_int_equal(arrivals.counts.lost, 3);
    deliver(&arrivals, 3, 0);
    assert_int_equal(arrivals.counts.lost, 2);
    assert_int_equal(arrivals.counts.out_of_order, 1);
    assert_int_equal(arrivals.counts.packets, 5);
    assert_int_equal(arrivals.counts.bytes, 300);
}

static void a_narrow_counter_wraps_without_loss(void **state)
{
    (void)state;
    struct arrivals arrivals = {.counts.packets = UINT32_MAX - 1};
    for (uint64_t sequence = UINT32_MAX; sequence < UINT64_C(0x100000003); sequence++)
        assert_int_equal(deliver(&arrivals, sequence, 0), sequence);
    assert_int_equal(arrivals.counts.lost + arrivals.counts.out_of_order, 0);
}

static void jitter_ignores_the_offset_between_clocks(void **state)
{
    (void)state;
    struct arrivals arrivals = {0};
    deliver(&arrivals, 1, 0);
    deliver(&arrivals, 2, 0);
    assert_true(arrivals.counts.jitter == 0);
    deliver(&arrivals, 3, 16 * MILLISECOND);
    assert_true(fabs(arrivals.counts.jitter - 0.001) < 1e-9);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_header_is_big_endian),
        cmocka_unit_test(a_gap_is_a_loss_until_its_datagram_comes),
        cmocka_unit_test(a_narrow_counter_wraps_without_loss),
        cmocka_unit_test(jitter_ignores_the_offset_between_clocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
