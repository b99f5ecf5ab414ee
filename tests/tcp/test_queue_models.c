/* Tests the reassembly queue and the scoreboard against byte-by-byte models. */
#include "base/prng.h"
#include "support/packet_script.h"
#include "support/pool_fixture.h"
#include "tcp/reassembly.h"
#include "tcp/scoreboard.h"

#define SPAN 2048
#define BASE (UINT32_MAX - SPAN / 2) /* the sequence number of byte 0 */
#define SEEDS 40

static struct pool_fixture pool_fixture;
static struct prng prng;
static uint8_t model[SPAN + 1]; /* whether each byte is here, or its state */

static uint32_t pick(uint32_t low, uint32_t high)
{
    return low + (uint32_t)prng_below(&prng, high - low + 1);
}

static void begin(uint64_t seed)
{
    pool_fixture_init(&pool_fixture);
    prng.state = seed;
    memset(model, 0, sizeof model);
}

static struct chain chain_of(uint32_t start, uint32_t end)
{
    struct chain chain = {0};
    while (start < end) {
        struct chain piece = {0};
        const uint32_t length = pick(1, end - start);
        assert_int_equal(
            chain_write(&pool_fixture.pool, &piece, NULL, COPY_SEND, script_stream + start, length),
            length);
        chain_join(&chain, &piece);
        start += length;
    }
    return chain;
}

static void insert(struct reassembly_pool *shared, struct reassembly *queue, uint32_t start,
                   uint32_t end)
{
    struct chain data = chain_of(start, end);
    struct sack_block duplicate = {0};
    struct sack_block blocks[4];
    assert_true(reassembly_insert(shared, queue, BASE + start, &data, SIZE_MAX, &duplicate));
    assert_int_equal(duplicate.start != duplicate.end,
                     memchr(model + start, 1, end - start) != NULL);
    for (uint32_t at = duplicate.start; at != duplicate.end; at++) {
        assert_in_range(at - BASE, start, end - 1);
        assert_true(model[at - BASE]);
    }
    memset(model + start, 1, end - start);
    const size_t count = reassembly_report(queue, blocks, ARRAY_LENGTH(blocks));
    assert_true(count && blocks[0].start - BASE <= start && blocks[0].end - BASE >= end);
    for (size_t i = 0; i < count; i++) {
        const uint32_t first = blocks[i].start - BASE;
        assert_false(model[first - 1]);
        assert_ptr_equal(memchr(model + first, 0, SPAN + 1 - first),
                         model + (uint32_t)(blocks[i].end - BASE));
    }
}

/* Data in order reached `next`. Returns where the queue takes it from there. */
static uint32_t advance(struct reassembly_pool *shared, struct reassembly *queue, uint32_t next)
{
    struct chain data = {0};
    uint8_t bytes[SPAN];
    while (reassembly_take(shared, queue, BASE + next, &data, &(struct sack_block){0})) {
        assert_true(!data.length || chain_peek(&data, 0, bytes, data.length));
        assert_memory_equal(bytes, script_stream + next, data.length);
        assert_null(memchr(model + next, 0, data.length));
        next += (uint32_t)data.length;
        chain_clear(&pool_fixture.pool, &data);
    }
    assert_false(model[next]);
    memset(model, 0, next);
    return next;
}

SCRIPT_TEST(reassembly_agrees_with_a_bitmap)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct reassembly_pool shared = {0};
        struct reassembly queue = {0};
        begin(seed);
        reassembly_pool_init(&shared, &pool_fixture.pool);
        for (uint32_t next = 0; next < SPAN - 100;) {
            const uint32_t start = pick(next + 1, SPAN - 40);
            if (pick(0, 4))
                insert(&shared, &queue, start, start + pick(1, 40));
            else
                next = advance(&shared, &queue, next + pick(1, 60));
            assert_null(reassembly_audit(&queue, BASE + next));
        }
        reassembly_clear(&shared, &queue);
        assert_int_equal(shared.memory, 0);
        slab_destroy(&shared.ranges);
        pool_fixture_finish(&pool_fixture);
    }
}

static void change_states(uint32_t start, uint32_t end, enum burst_state from, enum burst_state to)
{
    for (uint32_t at = start; at < end; at++)
        model[at] = model[at] == from ? (uint8_t)to : model[at];
}

static void change_at_random(struct scoreboard *scoreboard, uint32_t start, uint32_t end)
{
    const uint32_t at = pick(start, end - 1);
    const uint32_t choice = pick(0, 40);
    struct burst *burst = scoreboard_find(scoreboard, BASE + at);
    const uint32_t first = burst->start - BASE;
    const uint32_t length = burst_length(burst);
    if (choice == 0) {
        if (model[start] == BURST_SACKED)
            change_states(start, end, BURST_SACKED, BURST_LOST);
        change_states(start, end, BURST_IN_FLIGHT, BURST_LOST);
        scoreboard_mark_all_lost(scoreboard);
    } else if (choice == 1) {
        change_states(start, end, BURST_LOST, BURST_IN_FLIGHT);
        scoreboard_unmark_lost(scoreboard);
    } else if (burst->state == BURST_SACKED) {
        return;
    } else if (choice < 12 && at > first) {
        assert_int_equal(scoreboard_split(scoreboard, burst, BASE + at)->start, BASE + at);
    } else if (choice < 22) {
        memset(model + first, BURST_SACKED, length);
        scoreboard_mark_sacked(scoreboard, burst);
    } else if (burst->state == BURST_IN_FLIGHT) {
        memset(model + first, BURST_LOST, length);
        scoreboard_mark_lost(scoreboard, burst);
    } else {
        memset(model + first, BURST_IN_FLIGHT, length);
        scoreboard_mark_resent(scoreboard, burst);
    }
}

static void remove_acknowledged(struct scoreboard *scoreboard, struct chain *queue, uint32_t length)
{
    struct burst *first = burst_of(scoreboard->bursts.first);
    chain_trim_front(&pool_fixture.pool, queue, length);
    for (; first && burst_length(first) <= length; first = burst_of(scoreboard->bursts.first)) {
        length -= burst_length(first);
        scoreboard_remove(scoreboard, first);
    }
    if (first) {
        scoreboard_trim(scoreboard, first, first->start + length);
        first->mark = chain_start(queue);
    }
}

static void compare(const struct scoreboard *scoreboard, uint32_t start, uint32_t end)
{
    uint32_t previous = start;
    for (uint32_t at = start; at < end; at++)
        assert_int_equal(scoreboard_find(scoreboard, BASE + at)->state, model[at]);
    LIST_EACH (node, &scoreboard->lost) {
        const struct burst *lost = CONTAINER_OF(node, struct burst, queue);
        assert_true(lost->start - BASE >= previous);
        previous = lost->end - BASE;
    }
}

SCRIPT_TEST(scoreboard_agrees_with_a_state_for_each_byte)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct slab bursts;
        struct scoreboard scoreboard;
        begin(seed);
        slab_init(&bursts, &pool_fixture.runtime.memory, sizeof(struct burst), 0);
        scoreboard_init(&scoreboard, &bursts, BASE, 0);
        struct chain queue = chain_of(0, SPAN);
        for (uint32_t start = 0, end = 0; end < SPAN - 40;) {
            const uint32_t choice = start == end ? 0 : pick(0, 9);
            const uint32_t length = pick(1, choice < 3 ? 40 : MIN(end - start, 60));
            if (choice < 3) {
                struct burst *burst = slab_get(&bursts);
                assert_non_null(burst);
                *burst = (struct burst){
                    .start = BASE + end, .end = BASE + end + length, .mark = chain_start(&queue)};
                cursor_advance(&burst->mark, end - start);
                scoreboard_append(&scoreboard, burst);
                end += length;
            } else if (choice == 3) {
                remove_acknowledged(&scoreboard, &queue, length);
                start += length;
            } else {
                change_at_random(&scoreboard, start, end);
            }
            assert_null(scoreboard_audit(&scoreboard, BASE + start, BASE + end, &queue));
            compare(&scoreboard, start, end);
        }
        scoreboard_clear(&scoreboard);
        chain_clear(&pool_fixture.pool, &queue);
        slab_destroy(&bursts);
        pool_fixture_finish(&pool_fixture);
    }
}

int main(void)
{
    return script_run();
}
