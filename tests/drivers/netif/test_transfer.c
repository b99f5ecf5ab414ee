/* Frames between two honest ends: bytes, copies, back-pressure and wake-ups. */
#include "drivers/netif/ring_fixture.h"

#include "base/prng.h"

enum route {
    FORWARD,      /* the frontend's transmit ring */
    REVERSE,      /* the backend's */
    RECEIVE_RING, /* from the backend, by copy */
    ROUTES,
};

struct pair {
    struct fixture fixture;
    struct end *from;
    struct end *to;
    struct app_memory inside;
    struct app_memory outside;
};

static void pair_init(struct pair *pair, enum route route)
{
    ring_fixture_init(&pair->fixture);
    pair->from = route == FORWARD ? &pair->fixture.front : &pair->fixture.back;
    pair->to = route == FORWARD ? &pair->fixture.back : &pair->fixture.front;
    pair->to->ring.receive_copy = route == RECEIVE_RING;
}

static void pair_connect(struct pair *pair)
{
    ring_fixture_connect(&pair->fixture);
    app_memory_init(&pair->inside, pair->from->link->region, 256 * KIB);
    app_memory_init(&pair->outside, NULL, 256 * KIB);
}

static void pair_start(struct pair *pair, enum route route)
{
    pair_init(pair, route);
    pair_connect(pair);
}

static void pair_finish(struct pair *pair)
{
    ring_fixture_discard(&pair->fixture, pair->to);
    ring_fixture_run_until_idle(&pair->fixture);
    assert_true(pair->from->link->device->up && pair->to->link->device->up);
    assert_int_equal(pair->to->link->rx_budget.borrowed, 0);
    assert_int_equal(counters_total_dropped(pair->fixture.counters), 0);
    app_memory_finish(&pair->inside);
    app_memory_finish(&pair->outside);
    ring_fixture_finish(&pair->fixture);
}

/* Checks and frees what has arrived, which continues the pattern at `offset`. Returns its end. */
static size_t consume(struct pair *pair, size_t headers, size_t offset)
{
    while (pair->to->received.head) {
        struct packet *packet = packet_queue_pop(&pair->to->received);
        frame_assert_pattern(packet, headers, offset);
        offset += packet->chain.length - headers;
        packet_free(pair->fixture.pool, packet);
    }
    return offset;
}

static void assert_copies(const struct pair *pair, enum copy_reason reason, size_t bytes)
{
    assert_int_equal(pair->fixture.counters->copied[reason], bytes);
    assert_int_equal(counters_total_copied(pair->fixture.counters), bytes);
}

static void set_features(struct end *end, unsigned bits)
{
    end->settings.scatter_gather = bits & 1;
    end->settings.checksum = bits & 2;
    end->settings.segmentation = bits & 4;
}

static void cross_with_features(enum route route, unsigned sender, unsigned receiver, bool is_ipv6)
{
    const size_t length = 30000;
    const size_t headers = is_ipv6 ? FRAME_HEADERS_IPV6 : FRAME_HEADERS;
    const unsigned both = sender & receiver;
    struct pair pair;
    pair_init(&pair, route);
    set_features(pair.from, sender);
    set_features(pair.to, receiver);
    pair_connect(&pair);
    const unsigned offloads = (both & 2 ? LINK_CHECKSUM_IPV4 | LINK_CHECKSUM_IPV6 : 0) |
                              (both == 7 ? LINK_TSO_IPV4 | LINK_TSO_IPV6 : 0);
    assert_int_equal(pair.from->link->device->caps.offloads, offloads);
    assert_int_equal(pair.to->link->device->caps.offloads, offloads);
    assert_int_equal(pair.from->link->device->caps.dma.segments > 1, both & 1);

    struct packet *packet = frame_new(pair.fixture.pool, is_ipv6, length, FRAME_MSS);
    frame_attach(pair.fixture.pool, packet, &pair.inside, 100, length);
    end_send(pair.from, packet);
    ring_fixture_run_until_idle(&pair.fixture);

    assert_int_equal(pair.to->received.count, both == 7 ? 1 : length / FRAME_MSS + 1);
    packet = pair.to->received.head;
    assert_int_equal(packet->checksum, both & 2 ? CHECKSUM_PARTIAL : CHECKSUM_COMPLETE);
    assert_int_equal(packet->segment_size, both == 7 ? FRAME_MSS : 0);
    assert_int_equal(packet->chain.tail->store->kind, STORE_PEER);
    if (both == 7) {
        uint8_t expected[FRAME_HEADERS_IPV6];
        frame_write_headers(expected, is_ipv6, length);
        assert_memory_equal(packet->chain.head->data, expected, headers);
        assert_int_equal(packet->is_ipv6, is_ipv6);
    }
    assert_int_equal(consume(&pair, headers, 100), 100 + length);

    const bool copied = route == RECEIVE_RING || !(both & 1);
    assert_copies(&pair, route == RECEIVE_RING ? COPY_RECEIVE_RING : COPY_DEFRAGMENT,
                  copied ? length : 0);
    assert_int_equal(pair.inside.store.copied, copied);
    pair_finish(&pair);
}

static void every_combination_of_features_carries_exact_bytes(void **state)
{
    (void)state;
    for (enum route route = 0; route < ROUTES; route++) {
        for (unsigned bits = 0; bits < 64; bits++)
            cross_with_features(route, bits / 8, bits % 8, false);
        for (unsigned bits = 0; bits < 8; bits++)
            cross_with_features(route, 7, bits, true);
    }
}

static void either_end_can_decline_the_reverse_ring(void **state)
{
    (void)state;
    struct pair pair;
    pair_init(&pair, REVERSE);
    pair.from->ring.receive_copy = true;
    pair_connect(&pair);
    end_send(pair.from, frame_of(pair.fixture.pool, &pair.outside, 0, FRAME_PAYLOAD_MAX));
    ring_fixture_run_until_idle(&pair.fixture);
    assert_int_equal(consume(&pair, FRAME_HEADERS, 0), FRAME_PAYLOAD_MAX);
    assert_copies(&pair, COPY_RECEIVE_RING, FRAME_PAYLOAD_MAX);
    pair_finish(&pair);
}

static void mtu_is_the_smaller_of_those_given(void **state)
{
    (void)state;
    static const struct {
        uint32_t sender, receiver;
        bool scatter_gather;
        uint32_t agreed;
    } cases[] = {{0, 0, true, 1500},          {9000, 0, true, 9000},  {0, 65521, true, 65521},
                 {9000, 16436, true, 9000},   {9000, 576, true, 576}, {0, 9000, false, 4082},
                 {65521, 65521, true, 65521}, {2000, 0, false, 2000}};
    for (size_t i = 0; i < ARRAY_LENGTH(cases) * ROUTES; i++) {
        struct pair pair;
        pair_init(&pair, i % ROUTES);
        pair.from->settings.mtu = cases[i / ROUTES].sender;
        pair.to->settings.mtu = cases[i / ROUTES].receiver;
        pair.to->settings.scatter_gather = cases[i / ROUTES].scatter_gather;
        pair_connect(&pair);
        assert_int_equal(pair.from->link->device->caps.mtu, cases[i / ROUTES].agreed);
        assert_int_equal(pair.to->link->device->caps.mtu, cases[i / ROUTES].agreed);

        const size_t length = cases[i / ROUTES].agreed - 40;
        struct packet *packet = frame_of(pair.fixture.pool, &pair.outside, 0, length);
        packet->segment_size = 0;
        end_send(pair.from, packet);
        ring_fixture_run_until_idle(&pair.fixture);
        assert_int_equal(consume(&pair, FRAME_HEADERS, 0), length);
        assert_int_equal(counters_total_copied(pair.fixture.counters), length);
        pair_finish(&pair);
    }
}

static void crossing_pages_costs_slots_and_no_copy(void **state)
{
    (void)state;
    struct pair pair;
    pair_start(&pair, FORWARD);
    const uint32_t idle_grants = end_grants_held(pair.from);
    end_send(pair.from, frame_of(pair.fixture.pool, &pair.inside, 4095, FRAME_PAYLOAD_MAX));
    ring_fixture_run_until_idle(&pair.fixture);

    const struct chain *chain = &pair.to->received.head->chain;
    assert_int_equal(end_grants_held(pair.from) - idle_grants, ring_fixture_page_slots ? 18 : 0);
    assert_int_equal(pair.to->link->rx_budget.borrowed, ring_fixture_page_slots ? 19 : 4);
    assert_ptr_equal(chain->head->next, chain->tail);
    assert_ptr_equal(chain->head->store, chain->tail->store);
    assert_int_equal(pair.inside.store.references, 2);

    assert_int_equal(consume(&pair, FRAME_HEADERS, 4095), 4095 + FRAME_PAYLOAD_MAX);
    ring_fixture_run_until_idle(&pair.fixture);
    assert_int_equal(end_grants_held(pair.from), idle_grants);
    assert_copies(&pair, COPY_BOUNCE, 0);
    pair_finish(&pair);
}

/* Pieces of 1000 bytes, by turns from inside and outside the region. */
static void send_alternating(struct pair *pair, size_t pieces)
{
    struct packet *packet = frame_new(pair->fixture.pool, false, pieces * 1000, FRAME_MSS);
    for (size_t i = 0; i < pieces; i++)
        frame_attach(pair->fixture.pool, packet, i % 2 ? &pair->outside : &pair->inside, i * 1000,
                     1000);
    end_send(pair->from, packet);
    ring_fixture_run_until_idle(&pair->fixture);
    assert_int_equal(consume(pair, FRAME_HEADERS, 0), pieces * 1000);
}

static void only_foreign_payload_is_copied(void **state)
{
    (void)state;
    struct pair pair;
    pair_start(&pair, REVERSE);
    send_alternating(&pair, 9);
    assert_copies(&pair, COPY_BOUNCE, 4000);
    assert_true(pair.outside.store.copied);
    assert_false(pair.inside.store.copied);
    pair_finish(&pair);
}

static void too_many_pieces_are_each_copied_once(void **state)
{
    (void)state;
    struct pair pair;
    pair_start(&pair, FORWARD);
    send_alternating(&pair, 40);
    assert_int_equal(pair.fixture.counters->copied[COPY_BOUNCE], 20000);
    assert_int_equal(pair.fixture.counters->copied[COPY_DEFRAGMENT], 20000);
    assert_true(pair.inside.store.copied);
    pair_finish(&pair);
}

static void chains_of_any_shape_arrive_with_at_most_one_copy(void **state)
{
    (void)state;
    for (unsigned variant = 0; variant < 2 * ROUTES; variant++) {
        struct prng prng = {variant};
        struct pair pair;
        pair_init(&pair, variant / 2);
        pair.from->settings.mtu = LINK_MTU_MAX;
        pair.from->settings.scatter_gather = variant % 2;
        pair_connect(&pair);
        struct pool *pool = pair.fixture.pool;
        for (unsigned round = 0; round < 300; round++) {
            const size_t limit = MIN(pair.from->link->device->caps.mtu, 20U << round % 13);
            const size_t start = 2 * NETIF_PAGE - prng_below(&prng, round % 2 ? 20 : 4096);
            const size_t end = start + NETIF_FRAME_MIN + prng_below(&prng, limit);
            struct packet *packet = packet_new(pool);
            for (size_t at = start, length; at < end; at += length) {
                length = 1 + prng_below(&prng, prng_below(&prng, 3) ? end - at : MIN(end - at, 9));
                frame_attach(pool, packet, prng_below(&prng, 3) ? &pair.inside : &pair.outside, at,
                             length);
            }
            if (round % 3 == 0)
                assert_non_null(chain_pull_up(pool, &packet->chain, 1 + round % NETIF_FRAME_MIN));
            const uint64_t before = counters_total_copied(pair.fixture.counters);
            end_send(pair.from, packet);
            ring_fixture_run_until_idle(&pair.fixture);
            assert_int_equal(consume(&pair, 0, start), end);
            assert_in_range(counters_total_copied(pair.fixture.counters) - before, 0, end - start);
        }
        pair_finish(&pair);
    }
}

static void a_full_ring_waits_and_loses_nothing(void **state)
{
    (void)state;
    for (enum route route = 0; route < ROUTES; route++) {
        struct pair pair;
        pair_start(&pair, route);
        for (size_t i = 0; i < 60; i++)
            end_send(pair.from, frame_of(pair.fixture.pool, &pair.outside, 0, FRAME_PAYLOAD_MAX));
        ring_fixture_run_until_idle(&pair.fixture);
        const bool in_runs = !ring_fixture_page_slots && route != RECEIVE_RING;
        assert_in_range(pair.to->received.count, in_runs ? 48 : 13, in_runs ? 49 : 16);
        assert_true(pair.to->link->rx_budget.borrowed > pair.to->link->rx_budget.limit);

        /* The first stays out while all the others pass it. */
        struct packet *kept = packet_queue_pop(&pair.to->received);
        for (size_t left = 59; left > 0; left--) {
            struct packet *packet = packet_queue_pop(&pair.to->received);
            frame_assert_pattern(packet, FRAME_HEADERS, 0);
            packet_free(pair.fixture.pool, packet);
            ring_fixture_run_until_idle(&pair.fixture);
        }
        frame_assert_pattern(kept, FRAME_HEADERS, 0);
        packet_free(pair.fixture.pool, kept);
        assert_int_equal(counters_total_copied(pair.fixture.counters), 60 * FRAME_PAYLOAD_MAX);
        assert_int_equal(pair.fixture.counters->events[EVENT_GRANT_WAITS], 0);
        pair_finish(&pair);
    }
}

static void running_out_of_grants_is_back_pressure(void **state)
{
    (void)state;
    struct grant_table table;
    struct pair pair;
    pair_init(&pair, FORWARD);
    pair.from->ring.receive_copy = true;
    pair.from->ring.page_slots = true;
    pair.from->ring.grants = &table;
    grant_table_init(&table, 1);
    pair_connect(&pair);
    for (size_t i = 0; i < 200; i++)
        end_send(pair.from, frame_of(pair.fixture.pool, &pair.inside, i * 8, 8));
    ring_fixture_run_until_idle(&pair.fixture);

    /* Of 504, the receive ring has half, 40 are kept free and 1 is the ring. A frame takes 2. */
    assert_int_equal(pair.to->received.count, 105);
    assert_int_equal(pair.fixture.counters->events[EVENT_GRANT_WAITS], 1);
    const size_t offset = consume(&pair, FRAME_HEADERS, 0);
    ring_fixture_run_until_idle(&pair.fixture);
    assert_int_equal(consume(&pair, FRAME_HEADERS, offset), 200 * 8);
    pair_finish(&pair);
}

static void a_poll_keeps_to_its_budget(void **state)
{
    (void)state;
    for (enum route route = 0; route < ROUTES; route++) {
        struct pair pair;
        pair_start(&pair, route);
        for (size_t i = 0; i < 3; i++)
            end_send(pair.from, frame_of(pair.fixture.pool, &pair.inside, 0, 10));
        assert_int_equal(link_poll(pair.to->link, 2), 2);
        assert_true(pair.to->link->has_more);
        assert_false(link_prepare_sleep(pair.to->link));
        assert_int_equal(link_poll(pair.to->link, 1), 1);
        assert_false(pair.to->link->has_more);
        assert_int_equal(link_poll(pair.to->link, 1), 0);
        pair_finish(&pair);
    }
}

/* As if the ring had been in use for long. Both ends' views of it move by whole turns. */
static void age_ring(struct ring *ring, uint32_t by)
{
    if (!ring->page)
        return;
    ring->produced += by;
    ring->published += by;
    ring->consumed += by;
    ring->seen += by;
    ring->out->produced += by;
    ring->out->event += by;
}

static void age_rings(struct end *end)
{
    struct netif *netif = end_device(end);
    struct ring *rings[] = {&netif->producer.ring, &netif->consumers[0].ring,
                            &netif->rx_frontend.ring, &netif->rx_backends[0].ring};
    for (size_t i = 0; i < ARRAY_LENGTH(rings); i++)
        age_ring(rings[i], 0U - 4 * RING_SLOTS);
}

/* Ends sleep whenever they may, and only an event wakes them. Returns whether it is asleep. */
static bool doze(struct end *end, bool asleep, unsigned budget)
{
    if (asleep && poller_wait(end->poller, 0) == 0)
        return true;
    link_poll(end->link, budget);
    link_flush(end->link);
    return false;
}

static void keep_store(struct store *store)
{
    (void)store;
}

static void no_wake_up_is_lost_as_the_indices_wrap(void **state)
{
    (void)state;
    for (enum route route = 0; route < ROUTES; route++) {
        struct prng prng = {route};
        struct pair pair;
        pair_start(&pair, route);
        age_rings(pair.from);
        age_rings(pair.to);
        /* Only the link holds the memory, as after TCP's ACK, so each response must wake it. */
        const struct store held = pair.inside.store;
        pair.inside.store.references = 0;
        pair.inside.store.release = keep_store;
        struct end *ends[] = {pair.from, pair.to};
        bool asleep[] = {false, false};
        size_t sent = 0;
        size_t received = 0;
        for (unsigned step = 0; step < 30000; step++) {
            const uint64_t who = prng_below(&prng, 2);
            asleep[who] = doze(ends[who], asleep[who], 1 + (unsigned)prng_below(&prng, 8));
            if (who == 0 && step < 20000 && sent == received) {
                for (uint64_t burst = 1 + prng_below(&prng, 40); burst > 0; burst--, sent++)
                    end_send(pair.from, frame_of(pair.fixture.pool, &pair.inside, 0,
                                                 1 + prng_below(&prng, FRAME_PAYLOAD_MAX)));
                asleep[0] = false;
            }
            if (asleep[who] || prng_below(&prng, 2))
                continue;
            received += ends[who]->received.count;
            ring_fixture_discard(&pair.fixture, ends[who]);
            asleep[who] = link_prepare_sleep(ends[who]->link);
        }
        assert_true(sent > 1000);
        assert_int_equal(received, sent);
        assert_int_equal(pair.inside.store.references, 0);
        pair.inside.store = held;
        pair_finish(&pair);
    }
}

static void an_end_that_is_awake_gets_no_event(void **state)
{
    (void)state;
    for (enum route route = 0; route < ROUTES; route++) {
        struct pair pair;
        pair_start(&pair, route);
        assert_true(link_prepare_sleep(pair.to->link));
        assert_true(link_prepare_sleep(pair.from->link));
        for (unsigned round = 0; round < 600; round++) {
            end_send(pair.from, frame_of(pair.fixture.pool, &pair.inside, 0, 1));
            assert_int_equal(poller_wait(pair.to->poller, 0), round == 0);
            assert_int_equal(link_poll(pair.to->link, 8), 1);
            ring_fixture_discard(&pair.fixture, pair.to);

            /* It changes its mind about sleeping. */
            assert_true(link_prepare_sleep(pair.to->link));
            link_poll(pair.to->link, 8);

            /* A new ring asks for its first response. */
            assert_in_range(poller_wait(pair.from->poller, 0), 0, round == 0);
            link_poll(pair.from->link, 8);
        }
        assert_true(link_prepare_sleep(pair.from->link));
        assert_int_equal(timer_wheel_run(&pair.fixture.pool_fixture.runtime.timers,
                                         pair.fixture.pool_fixture.runtime.now += 100 * SECOND),
                         0);
        pair_finish(&pair);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_combination_of_features_carries_exact_bytes),
        cmocka_unit_test(either_end_can_decline_the_reverse_ring),
        cmocka_unit_test(mtu_is_the_smaller_of_those_given),
        cmocka_unit_test(crossing_pages_costs_slots_and_no_copy),
        cmocka_unit_test(only_foreign_payload_is_copied),
        cmocka_unit_test(too_many_pieces_are_each_copied_once),
        cmocka_unit_test(chains_of_any_shape_arrive_with_at_most_one_copy),
        cmocka_unit_test(a_full_ring_waits_and_loses_nothing),
        cmocka_unit_test(running_out_of_grants_is_back_pressure),
        cmocka_unit_test(a_poll_keeps_to_its_budget),
        cmocka_unit_test(no_wake_up_is_lost_as_the_indices_wrap),
        cmocka_unit_test(an_end_that_is_awake_gets_no_event),
    };
    return RUN_WITH_BOTH_KINDS_OF_SLOT(tests);
}
