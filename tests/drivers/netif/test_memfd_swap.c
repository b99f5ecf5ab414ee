/* A region's pages go back to the system while its link stays up. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "drivers/netif/ring_fixture.h"

#define BURST (8 * MIB)
#define FRAME 30000

static struct fixture fixture;

/* For shared memory, mincore() tells what the memfd holds, whoever has touched it. */
static size_t held_by_memfd(const struct end *end)
{
    static unsigned char pages[2 * BURST / NETIF_PAGE];
    const struct grant_space *space = end_device(end)->connection.space;
    size_t held = 0;
    memset(pages, 0, sizeof pages);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    assert_int_equal(mincore((void *)space->region_start, 2 * BURST, pages), 0);
    for (size_t i = 0; i < sizeof pages; i++)
        held += (pages[i] & 1U) * (size_t)getpagesize();
    return held;
}

static void have_burst(struct end *end)
{
    void *pages = region_allocate(end->link->region, BURST);
    memset(pages, 1, BURST);
    region_release(end->link->region, pages, BURST);
    assert_in_range(held_by_memfd(end), BURST, 2 * BURST);
}

/* The first trim sees that the burst is over, and the second acts. */
static void make_offer(void)
{
    memory_trim(&fixture.pool_fixture.runtime.memory);
    memory_trim(&fixture.pool_fixture.runtime.memory);
}

static void expect_frames(struct end *end, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct packet *packet = packet_queue_pop(&end->received);
        assert_non_null(packet);
        assert_int_equal(packet->chain.length, FRAME_HEADERS + FRAME);
        frame_assert_pattern(packet, FRAME_HEADERS, 0);
        packet_free(fixture.pool, packet);
    }
    assert_null(end->received.head);
}

static void carry_frame(struct end *from, struct end *to)
{
    struct app_memory app_memory;
    app_memory_init(&app_memory, from->link->region, FRAME);
    end_send(from, frame_of(fixture.pool, &app_memory, 0, FRAME));
    ring_fixture_run_until_idle(&fixture);
    expect_frames(to, 1);
    ring_fixture_run_until_idle(&fixture);
    app_memory_finish(&app_memory);
}

static void both_ends_give_back_again_and_again(void **state)
{
    (void)state;
    for (unsigned variant = 0; variant < 2; variant++) {
        ring_fixture_init(&fixture);
        fixture.front.ring.receive_copy = variant;
        ring_fixture_connect(&fixture);
        for (int round = 0; round < 3; round++) {
            have_burst(&fixture.front);
            have_burst(&fixture.back);
            make_offer();
            ring_fixture_run_until_idle(&fixture);
            assert_in_range(held_by_memfd(&fixture.front), 0, 128 * KIB);
            assert_in_range(held_by_memfd(&fixture.back), 0, 128 * KIB);
            carry_frame(&fixture.front, &fixture.back);
            carry_frame(&fixture.back, &fixture.front);
        }
        const struct dma_segment seen = end_device(&fixture.back)->connection.space->peer_region;
        assert_int_equal(mprotect(seen.data, seen.length, PROT_READ | PROT_WRITE), -1);
        assert_int_equal(errno, EACCES);
        ring_fixture_finish(&fixture);
    }
}

static void frames_on_both_sides_of_the_move_arrive_before_its_message(void **state)
{
    (void)state;
    struct app_memory before;
    struct app_memory after;
    ring_fixture_init(&fixture);
    ring_fixture_connect(&fixture);
    app_memory_init(&before, fixture.front.link->region, FRAME);
    have_burst(&fixture.front);
    make_offer();
    end_send(&fixture.front, frame_of(fixture.pool, &before, 0, FRAME));
    end_poll(&fixture.back);
    end_send(&fixture.front, frame_of(fixture.pool, &before, 0, FRAME));
    end_poll(&fixture.front);
    assert_in_range(held_by_memfd(&fixture.front), FRAME, 128 * KIB);
    app_memory_init(&after, fixture.front.link->region, FRAME);
    end_send(&fixture.front, frame_of(fixture.pool, &after, 0, FRAME));
    link_poll(fixture.back.link, RING_SLOTS);
    expect_frames(&fixture.back, 3);
    ring_fixture_run_until_idle(&fixture);
    app_memory_finish(&before);
    app_memory_finish(&after);
    ring_fixture_finish(&fixture);
}

static void pages_that_were_pinned_after_the_offer_stay_where_they_are(void **state)
{
    (void)state;
    ring_fixture_init(&fixture);
    ring_fixture_connect(&fixture);
    have_burst(&fixture.front);
    make_offer();
    region_pin(fixture.front.link->region, 1);
    ring_fixture_run_until_idle(&fixture);
    assert_in_range(held_by_memfd(&fixture.front), BURST, 2 * BURST);
    carry_frame(&fixture.front, &fixture.back);
    region_unpin(fixture.front.link->region, 1);
    make_offer();
    ring_fixture_run_until_idle(&fixture);
    assert_in_range(held_by_memfd(&fixture.front), 0, 128 * KIB);
    ring_fixture_finish(&fixture);
}

static void a_peer_without_descriptors_declines_and_keeps_the_link(void **state)
{
    (void)state;
    struct rlimit limit;
    ring_fixture_init(&fixture);
    ring_fixture_connect(&fixture);
    have_burst(&fixture.front);
    make_offer();
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}), 0);
    ring_fixture_run_until_idle(&fixture);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_in_range(held_by_memfd(&fixture.front), BURST, 2 * BURST);
    carry_frame(&fixture.front, &fixture.back);
    make_offer();
    ring_fixture_run_until_idle(&fixture);
    assert_in_range(held_by_memfd(&fixture.front), 0, 128 * KIB);
    ring_fixture_finish(&fixture);
}

static void a_link_that_closes_in_the_midst_leaves_nothing(void **state)
{
    (void)state;
    for (int turns = 0; turns < 2; turns++) {
        ring_fixture_init(&fixture);
        ring_fixture_connect(&fixture);
        have_burst(&fixture.front);
        make_offer();
        if (turns)
            end_poll(&fixture.back);
        ring_fixture_finish(&fixture);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_ends_give_back_again_and_again),
        cmocka_unit_test(frames_on_both_sides_of_the_move_arrive_before_its_message),
        cmocka_unit_test(pages_that_were_pinned_after_the_offer_stay_where_they_are),
        cmocka_unit_test(a_peer_without_descriptors_declines_and_keeps_the_link),
        cmocka_unit_test(a_link_that_closes_in_the_midst_leaves_nothing),
    };
    return RUN_WITH_BOTH_KINDS_OF_SLOT(tests);
}
