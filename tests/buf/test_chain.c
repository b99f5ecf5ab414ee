/* What the model cannot say about chains: which storage they take, and when they give it back. */
#include "buf/copy_out.h"
#include "buf/packet.h"
#include "fixture.h"

static void finish(struct fixture *fixture, struct chain *chain)
{
    assert_chain_holds(chain, fixture->noise, chain->length);
    chain_clear(fixture->pool, chain);
    fixture_finish(fixture);
}

static size_t storage_size(const struct chain *chain)
{
    size_t size = 0;
    for (const struct buf *buf = chain->head; buf; buf = buf->next)
        size += buf->store->size;
    return size;
}

static void small_writes_start_small_and_grow_into_large_clusters(void **state)
{
    (void)state;
    struct fixture fixture;
    struct chain chain = {0};
    fixture_start(&fixture, MIB, false);
    append_written(&fixture, &chain, NULL, 1);
    assert_int_equal(storage_size(&chain), 2 * KIB);
    while (chain.length < 200 * KIB)
        append_written(&fixture, &chain, NULL, 7);
    assert_in_range(count_buffers(&chain), 4, 8);
    assert_int_equal(chain.tail->store->size, CLUSTER_MAX);
    finish(&fixture, &chain);
}

static void a_big_write_takes_aligned_clusters_of_the_largest_size(void **state)
{
    (void)state;
    struct fixture fixture;
    struct chain chain = {0};
    fixture_start(&fixture, MIB, false);
    append_written(&fixture, &chain, NULL, 3 * CLUSTER_MAX);
    assert_int_equal(count_buffers(&chain), 3);
    for (const struct buf *buf = chain.head; buf; buf = buf->next)
        assert_int_equal((uintptr_t)buf->data % 64, 0);
    finish(&fixture, &chain);
}

static void a_write_never_continues_in_another_place(void **state)
{
    (void)state;
    struct fixture fixture;
    struct chain chain = {0};
    fixture_start(&fixture, MIB, false);
    append_written(&fixture, &chain, NULL, 10);
    append_written(&fixture, &chain, fixture.region, 10);
    assert_true(region_holds(&fixture, chain.tail->data));
    append_written(&fixture, &chain, NULL, 10);
    assert_false(region_holds(&fixture, chain.tail->data));
    assert_int_equal(storage_size(&chain), 3 * CLUSTER_MIN);
    finish(&fixture, &chain);
}

static void a_cursor_at_the_end_sees_what_is_appended(void **state)
{
    (void)state;
    struct fixture fixture;
    struct chain chain = {0};
    fixture_start(&fixture, MIB, false);
    struct chain shared = {0};
    append_written(&fixture, &chain, NULL, 100);
    struct cursor cursor = chain_start(&chain);
    for (int round = 0; round < 3; round++) {
        assert_true(chain_share(fixture.pool, &shared, &cursor, chain.length - shared.length));
        assert_chain_holds(&shared, fixture.noise, chain.length);
        append_written(&fixture, &chain, NULL, 50);
        append_external(&fixture, &chain, STORE_CALLER, 50);
    }
    chain_clear(fixture.pool, &shared);
    finish(&fixture, &chain);
}

static void external_memory_is_released_with_its_last_view(void **state)
{
    (void)state;
    struct fixture fixture;
    struct chain chain = {0};
    fixture_start(&fixture, MIB, false);
    struct chain rest = {0};
    append_external(&fixture, &chain, STORE_CALLER, 1000);
    assert_true(split_chain(fixture.pool, &chain, 400, &rest));
    chain_clear(fixture.pool, &chain);
    chain_trim_front(fixture.pool, &rest, 599);
    assert_int_equal(fixture.external.released, 0);
    chain_trim_front(fixture.pool, &rest, 1);
    assert_int_equal(fixture.external.released, 1);
    finish(&fixture, &chain);
}

static void copying_out_copies_only_what_is_borrowed_and_only_once(void **state)
{
    (void)state;
    struct fixture fixture;
    struct chain chain = {0};
    fixture_start(&fixture, MIB, false);
    append_external(&fixture, &chain, STORE_CALLER, 5000);
    append_external(&fixture, &chain, STORE_PEER, 300);
    append_external(&fixture, &chain, STORE_TRANSIENT, 20);
    assert_true(chain_copy_out(fixture.pool, &chain));
    assert_true(chain_copy_out(fixture.pool, &chain));
    assert_int_equal(fixture.copied[COPY_KEEP], 320);
    assert_int_equal(fixture.external.released, 2);
    assert_int_equal(count_buffers(&chain), 2);
    finish(&fixture, &chain);
}

static void what_is_copied_out_takes_at_most_twice_its_size(void **state)
{
    (void)state;
    struct fixture fixture;
    struct chain chain = {0};
    fixture_start(&fixture, MIB, false);
    for (size_t length = KIB; length < 140 * KIB; length += 997) {
        chain_clear(fixture.pool, &chain);
        append_external(&fixture, &chain, STORE_PEER, length);
        assert_true(chain_copy_out(fixture.pool, &chain));
        assert_in_range(storage_size(&chain), length, 2 * length);
    }
    finish(&fixture, &chain);
}

static void copying_out_frees_a_huge_cluster_unless_others_hold_it(void **state)
{
    (void)state;
    struct fixture fixture;
    struct chain chain = {0};
    fixture_start(&fixture, MIB, false);
    struct chain rest = {0};
    append_written(&fixture, &chain, NULL, CLUSTER_MAX);
    assert_true(split_chain(fixture.pool, &chain, 100, &rest));
    assert_true(chain_copy_out(fixture.pool, &chain));
    assert_int_equal(fixture.copied[COPY_KEEP], 0);
    chain_clear(fixture.pool, &rest);
    assert_true(chain_copy_out(fixture.pool, &chain));
    assert_int_equal(storage_size(&chain), CLUSTER_MIN);
    finish(&fixture, &chain);
}

static void the_audit_sees_damage(void **state)
{
    (void)state;
    struct fixture fixture;
    struct chain chain = {0};
    fixture_start(&fixture, MIB, false);
    append_written(&fixture, &chain, NULL, 10);
    append_external(&fixture, &chain, STORE_CALLER, 10);
    assert_non_null(chain_audit(&(struct chain){chain.head, chain.tail, 21}));
    assert_non_null(chain_audit(&(struct chain){chain.head, chain.head, 20}));
    struct buf outside = *chain.tail;
    outside.data++;
    assert_non_null(chain_audit(&(struct chain){&outside, &outside, 10}));
    struct buf circle = *chain.head;
    circle.next = &circle;
    assert_non_null(chain_audit(&(struct chain){&circle, &circle, 20}));
    struct packet packet = {.chain = chain};
    assert_null(packet_queue_audit(&(struct packet_queue){&packet, &packet, 1, 20}));
    assert_non_null(packet_queue_audit(&(struct packet_queue){&packet, &packet, 1, 21}));
    assert_non_null(packet_queue_audit(&(struct packet_queue){&packet, NULL, 1, 20}));
    packet.next = &packet;
    assert_non_null(packet_queue_audit(&(struct packet_queue){&packet, &packet, 1, 20}));
    finish(&fixture, &chain);
}

/* Queues a window of data, puts all of it in wire-sized packets, and then frees everything. */
static void send_window(struct fixture *fixture, struct region *region, size_t window)
{
    struct packet_queue in_flight = {0};
    struct chain queue = {0};
    while (queue.length < window)
        assert_true(
            chain_write(fixture->pool, &queue, region, COPY_SEND, fixture->noise, NOISE_SIZE));
    struct cursor cursor = chain_start(&queue);
    for (size_t i = 0; i < window / 1448; i++) {
        struct packet *packet = packet_new(fixture->pool);
        assert_true(chain_share(fixture->pool, &packet->chain, &cursor, 1448));
        assert_non_null(packet_prepend(fixture->pool, packet, 66));
        packet_queue_push(&in_flight, packet);
    }
    packet_queue_drop(fixture->pool, &in_flight, DROP_LINK_DOWN);
    chain_clear(fixture->pool, &queue);
}

static void a_32_mib_window_meets_the_allocator_only_once(void **state)
{
    (void)state;
    struct fixture fixture;
    fixture_start(&fixture, 64 * MIB, true);
    for (int i = 0; i < 2; i++) {
        struct region *region = i ? fixture.region : NULL;
        send_window(&fixture, region, 32 * MIB);
        const uint64_t allocations = fixture.pool_fixture.heap.allocations;
        send_window(&fixture, region, 32 * MIB);
        assert_int_equal(fixture.pool_fixture.heap.allocations, allocations);
    }
    send_window(&fixture, NULL, 96 * MIB);
    assert_in_range(fixture.pool_fixture.runtime.memory.cached, 32 * MIB, 48 * MIB);
    fixture_finish(&fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_writes_start_small_and_grow_into_large_clusters),
        cmocka_unit_test(a_big_write_takes_aligned_clusters_of_the_largest_size),
        cmocka_unit_test(a_write_never_continues_in_another_place),
        cmocka_unit_test(a_cursor_at_the_end_sees_what_is_appended),
        cmocka_unit_test(external_memory_is_released_with_its_last_view),
        cmocka_unit_test(copying_out_copies_only_what_is_borrowed_and_only_once),
        cmocka_unit_test(what_is_copied_out_takes_at_most_twice_its_size),
        cmocka_unit_test(copying_out_frees_a_huge_cluster_unless_others_hold_it),
        cmocka_unit_test(the_audit_sees_damage),
        cmocka_unit_test(a_32_mib_window_meets_the_allocator_only_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
