/* A region's pages go back to the system while its link stays up. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "drivers/netif/rig.h"

#define BURST (8 * MIB)
#define FRAME 30000

static struct rig rig;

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
    memory_trim(&rig.pool_fixture.runtime.memory);
    memory_trim(&rig.pool_fixture.runtime.memory);
}

static void expect_frames(struct end *end, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct packet *packet = packet_queue_pop(&end->received);
        assert_non_null(packet);
        assert_int_equal(packet->chain.length, FRAME_HEADERS + FRAME);
        frame_assert_pattern(packet, FRAME_HEADERS, 0);
        packet_free(rig.pool, packet);
    }
    assert_null(end->received.head);
}

static void carry_frame(struct end *from, struct end *to)
{
    struct lent lent;
    lent_init(&lent, from->link->region, FRAME);
    end_send(from, frame_of(rig.pool, &lent, 0, FRAME));
    rig_settle(&rig);
    expect_frames(to, 1);
    rig_settle(&rig);
    lent_finish(&lent);
}

static void both_ends_give_back_again_and_again(void **state)
{
    (void)state;
    for (unsigned variant = 0; variant < 2; variant++) {
        rig_init(&rig);
        rig.front.ring.receive_copy = variant;
        rig_connect(&rig);
        for (int round = 0; round < 3; round++) {
            have_burst(&rig.front);
            have_burst(&rig.back);
            make_offer();
            rig_settle(&rig);
            assert_in_range(held_by_memfd(&rig.front), 0, 128 * KIB);
            assert_in_range(held_by_memfd(&rig.back), 0, 128 * KIB);
            carry_frame(&rig.front, &rig.back);
            carry_frame(&rig.back, &rig.front);
        }
        const struct dma_segment seen = end_device(&rig.back)->connection.space->peer_region;
        assert_int_equal(mprotect(seen.data, seen.length, PROT_READ | PROT_WRITE), -1);
        assert_int_equal(errno, EACCES);
        rig_finish(&rig);
    }
}

static void frames_on_both_sides_of_the_move_arrive_before_its_message(void **state)
{
    (void)state;
    struct lent before;
    struct lent after;
    rig_init(&rig);
    rig_connect(&rig);
    lent_init(&before, rig.front.link->region, FRAME);
    have_burst(&rig.front);
    make_offer();
    end_send(&rig.front, frame_of(rig.pool, &before, 0, FRAME));
    end_turn(&rig.back);
    end_send(&rig.front, frame_of(rig.pool, &before, 0, FRAME));
    end_turn(&rig.front);
    assert_in_range(held_by_memfd(&rig.front), FRAME, 128 * KIB);
    lent_init(&after, rig.front.link->region, FRAME);
    end_send(&rig.front, frame_of(rig.pool, &after, 0, FRAME));
    link_poll(rig.back.link, RING_SLOTS);
    expect_frames(&rig.back, 3);
    rig_settle(&rig);
    lent_finish(&before);
    lent_finish(&after);
    rig_finish(&rig);
}

static void pages_that_were_pinned_after_the_offer_stay_where_they_are(void **state)
{
    (void)state;
    rig_init(&rig);
    rig_connect(&rig);
    have_burst(&rig.front);
    make_offer();
    region_pin(rig.front.link->region, 1);
    rig_settle(&rig);
    assert_in_range(held_by_memfd(&rig.front), BURST, 2 * BURST);
    carry_frame(&rig.front, &rig.back);
    region_unpin(rig.front.link->region, 1);
    make_offer();
    rig_settle(&rig);
    assert_in_range(held_by_memfd(&rig.front), 0, 128 * KIB);
    rig_finish(&rig);
}

static void a_peer_without_descriptors_declines_and_keeps_the_link(void **state)
{
    (void)state;
    struct rlimit limit;
    rig_init(&rig);
    rig_connect(&rig);
    have_burst(&rig.front);
    make_offer();
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}), 0);
    rig_settle(&rig);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_in_range(held_by_memfd(&rig.front), BURST, 2 * BURST);
    carry_frame(&rig.front, &rig.back);
    make_offer();
    rig_settle(&rig);
    assert_in_range(held_by_memfd(&rig.front), 0, 128 * KIB);
    rig_finish(&rig);
}

static void a_link_that_closes_in_the_midst_leaves_nothing(void **state)
{
    (void)state;
    for (int turns = 0; turns < 2; turns++) {
        rig_init(&rig);
        rig_connect(&rig);
        have_burst(&rig.front);
        make_offer();
        if (turns)
            end_turn(&rig.back);
        rig_finish(&rig);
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
