/* The rules of a transmit ring, against a scripted peer in each role that has one. */
#include "drivers/netif/scripted_peer.h"

#define MORE NETTXF_more_data
#define EXTRA NETTXF_extra_info

static const struct netif_extra_info GSO = {.type = XEN_NETIF_EXTRA_TYPE_GSO,
                                            .u.gso = {FRAME_MSS, XEN_NETIF_GSO_TYPE_TCPV4, 0, 0}};

/* Each test runs twice, and its state says which part the script plays. */
static void start(struct script *script, void **state)
{
    script_start(script, *(const enum script_part *)*state);
}

static void finish_closed(struct script *script, const char *reason)
{
    script_push(script);
    end_assert_down(script->end, reason);
    assert_int_equal(script->end->received.count, 0);
    assert_int_equal(script_receive(script), XenbusStateClosed);
    assert_non_null(strstr(message_find(&script->heard, "error"), reason));
    script_finish(script);
}

/* Sees that each slot has its answer, in order, and those of the first's `extras` after it. */
static void assert_answers(struct script *script, unsigned extras, int status)
{
    netif_tx_front_ring_t *ring = &script->tx_front;
    ring_fixture_discard(&script->fixture, script->end);
    ring_fixture_run_until_idle(&script->fixture);
    assert_true(script->end->link->device->up);
    assert_int_equal(ring->sring->rsp_prod, ring->req_prod_pvt);
    for (unsigned i = 0; RING_HAS_UNCONSUMED_RESPONSES(ring); i++, ring->rsp_cons++) {
        const netif_tx_response_t *response = RING_GET_RESPONSE(ring, ring->rsp_cons);
        const bool is_extra = i >= 1 && i <= extras;
        assert_int_equal(response->status, is_extra ? NETIF_RSP_NULL : status);
        if (!is_extra)
            assert_int_equal(response->id, (uint16_t)ring->rsp_cons);
    }
}

static void assert_refused(struct script *script, unsigned extras, enum drop_reason reason)
{
    const uint64_t before = script->fixture.counters->dropped[reason];
    script_push(script);
    assert_int_equal(script->end->received.count, 0);
    assert_int_equal(script->fixture.counters->dropped[reason], before + 1);
    assert_answers(script, extras, NETIF_RSP_ERROR);
}

static void request_chain(struct script *script, unsigned slots)
{
    for (unsigned i = 0; i < slots; i++)
        script_request(script, 0, i * 100, i == 0 ? slots * 100 : 100, i + 1 < slots ? MORE : 0);
}

static void nineteen_slots_pass_and_twenty_two_are_fatal(void **state)
{
    struct script script;
    start(&script, state);
    for (unsigned slots = 1; slots <= 19; slots++) {
        request_chain(&script, slots);
        script_push(&script);
        const struct packet *packet = script.end->received.head;
        frame_assert_pattern(packet, 0, 0);
        assert_int_equal(packet->chain.head->length, slots * 100);
        assert_int_equal(script.tx_front.sring->rsp_prod, script.tx_front.rsp_cons);
        assert_answers(&script, 0, NETIF_RSP_OKAY);
    }
    for (unsigned slots = 20; slots <= 21; slots++) {
        request_chain(&script, slots);
        assert_refused(&script, 0, DROP_BAD_SLOT);
    }
    request_chain(&script, 22);
    finish_closed(&script, "too many slots");
}

static void empty_and_tiny_slots_pass(void **state)
{
    struct script script;
    start(&script, state);
    script_request(&script, 0, 4082, 16, MORE);
    script_request(&script, 9, 4096, 0, MORE);
    script_request(&script, 1, 0, 1, MORE);
    script_request(&script, 1, 1, 1, MORE);
    script_request(&script, 5, 5, 0, 0);
    script_push(&script);
    frame_assert_pattern(script.end->received.head, 0, 4082);
    assert_int_equal(script.end->received.bytes, 16);
    assert_answers(&script, 0, NETIF_RSP_OKAY);
    script_finish(&script);
}

static void bad_sizes_and_grants_are_only_dropped(void **state)
{
    struct script script;
    start(&script, state);
    script_request(&script, 0, 0, 100, MORE);
    script_request(&script, 0, 0, 101, 0);
    assert_refused(&script, 0, DROP_BAD_SLOT);

    script_request(&script, 0, 0, 113, MORE | EXTRA);
    script_extra(&script, GSO);
    script_request(&script, 0, 0, 100, 0);
    assert_refused(&script, 1, DROP_BAD_SLOT);

    script_request(&script, 0, 0, 0, 0);
    assert_refused(&script, 0, DROP_BAD_SLOT);

    grant_entry_v1_t *entries = (grant_entry_v1_t *)(void *)script.grants.base + SCRIPT_DATA_GRANT;
    entries[1].flags = GTF_invalid;
    entries[2].flags = GTF_transitive;
    entries[3].frame = SCRIPT_DATA_PAGES + 2 + SCRIPT_BUFFERS;
    entries[4].frame = UINT32_MAX;
    static const unsigned pages[] = {1, 2, 3, 4, 512 - SCRIPT_DATA_GRANT, UINT32_MAX - 8};
    for (size_t i = 0; i < ARRAY_LENGTH(pages); i++) {
        script_request(&script, 0, 0, 200, MORE);
        script_request(&script, pages[i], 0, 100, 0);
        assert_refused(&script, 0, DROP_BAD_SLOT);
    }
    script_finish(&script);
}

static void a_slot_that_crosses_its_page_is_fatal(void **state)
{
    struct script script;
    start(&script, state);
    script_request(&script, 0, 4000, 197, MORE);
    script_request(&script, 1, 0, 100, 0);
    finish_closed(&script, "crosses its page");

    start(&script, state);
    script_request(&script, 0, 0, 200, MORE);
    script_request(&script, 1, 3997, 100, 0);
    finish_closed(&script, "crosses its page");
}

static void a_packet_that_runs_past_the_index_is_fatal(void **state)
{
    struct script script;
    start(&script, state);
    script_request(&script, 0, 0, 200, MORE);
    finish_closed(&script, "only part of a packet");

    start(&script, state);
    script_request(&script, 0, 0, 200, EXTRA);
    finish_closed(&script, "left out an extra");

    start(&script, state);
    script_request(&script, 0, 0, 200, EXTRA);
    script_extra(&script, (struct netif_extra_info){.type = XEN_NETIF_EXTRA_TYPE_HASH, .flags = 1});
    finish_closed(&script, "left out an extra");
}

static void an_index_out_of_range_is_fatal(void **state)
{
    static const uint32_t steps[] = {257, UINT32_MAX, 1U << 31};
    struct script script;
    for (size_t i = 0; i < ARRAY_LENGTH(steps); i++) {
        start(&script, state);
        script.tx_front.req_prod_pvt += steps[i];
        finish_closed(&script, "more requests than the ring holds");
    }

    /* Slots that are lent out still count. */
    start(&script, state);
    for (unsigned i = 0; i < 256; i++)
        request_chain(&script, 1);
    script_push(&script);
    assert_int_equal(script.end->received.count, 256);
    request_chain(&script, 1);
    script_push(&script);
    end_assert_down(script.end, "more requests than the ring holds");
    script_finish(&script);
}

static void bad_extras_are_fatal(void **state)
{
    static const struct {
        struct netif_extra_info extra;
        const char *reason;
    } cases[] = {
        {{.type = XEN_NETIF_EXTRA_TYPE_NONE}, "unknown type"},
        {{.type = XEN_NETIF_EXTRA_TYPE_HASH + 1}, "unknown type"},
        {{.type = XEN_NETIF_EXTRA_TYPE_GSO, .u.gso = {0, 1, 0, 0}}, "GSO size of 0"},
        {{.type = XEN_NETIF_EXTRA_TYPE_GSO, .u.gso = {1400, 0, 0, 0}}, "unknown GSO type"},
        {{.type = XEN_NETIF_EXTRA_TYPE_GSO, .u.gso = {1400, 3, 0, 0}}, "unknown GSO type"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct script script;
        start(&script, state);
        script_request(&script, 0, 0, 200, EXTRA);
        script_extra(&script, cases[i].extra);
        finish_closed(&script, cases[i].reason);
    }
}

static void gso_without_a_blank_checksum_is_repaired(void **state)
{
    struct script script;
    start(&script, state);
    frame_write_headers(script.data.base, false, 4000);
    script_request(&script, 0, 0, FRAME_HEADERS + 4000, MORE | EXTRA);
    script_extra(&script, (struct netif_extra_info){.type = XEN_NETIF_EXTRA_TYPE_HASH, .flags = 1});
    script_extra(&script, GSO);
    script_request(&script, 1, 0, 4000, 0);
    script_push(&script);
    const struct packet *packet = script.end->received.head;
    frame_assert_pattern(packet, FRAME_HEADERS, NETIF_PAGE);
    assert_int_equal(packet->checksum, CHECKSUM_PARTIAL);
    assert_int_equal(packet->segment_size, FRAME_MSS);
    const uint8_t pseudo_sum[] = {(6 + 4020) >> 8, (6 + 4020) & 0xff};
    assert_memory_equal(packet->chain.head->data + FRAME_HEADERS - 4, pseudo_sum, 2);
    assert_answers(&script, 2, NETIF_RSP_OKAY);

    script_request(&script, 2, 0, 3000, EXTRA);
    script_extra(&script, GSO);
    assert_refused(&script, 1, DROP_BAD_OFFLOAD);
    script_finish(&script);
}

static void checksum_flags_are_read(void **state)
{
    static const unsigned flags[] = {0, NETTXF_data_validated, NETTXF_csum_blank};
    for (unsigned i = 0; i < 2 * ARRAY_LENGTH(flags); i++) {
        const bool offload = i % 2;
        const unsigned expected[] = {
            CHECKSUM_COMPLETE, offload ? CHECKSUM_VERIFIED : CHECKSUM_COMPLETE, CHECKSUM_PARTIAL};
        struct script script;
        script_init(&script, *(const enum script_part *)*state, 0);
        script.end->settings.checksum = offload;
        script_connect(&script);
        script_handshake(&script);
        script_request(&script, 0, 0, 60, flags[i / 2]);
        script_push(&script);
        assert_int_equal(script.end->received.head->checksum, expected[i / 2]);
        script_finish(&script);
    }
}

/* ---- The end under test sends ---- */

/* A large frame in four slots: headers, an extra, and two pages. */
static void send_frame(struct script *script, struct app_memory *app_memory,
                       netif_tx_request_t requests[4])
{
    netif_tx_back_ring_t *ring = &script->tx_back;
    app_memory_init(app_memory, script->end->link->region, 2 * NETIF_PAGE);
    end_send(script->end, frame_of(script->fixture.pool, app_memory, 3000, 2000));
    assert_int_equal(ring->sring->req_prod - ring->req_cons, 4);
    for (size_t i = 0; i < 4; i++, ring->req_cons++)
        requests[i] = *RING_GET_REQUEST(ring, ring->req_cons);
}

static void respond(struct script *script, unsigned id, int status)
{
    const RING_IDX index = script->tx_back.rsp_prod_pvt++;
    *RING_GET_RESPONSE(&script->tx_back, index) =
        (netif_tx_response_t){(uint16_t)id, (int16_t)status};
}

static void requests_are_xens_and_complete_in_any_order(void **state)
{
    struct script script;
    struct app_memory app_memory;
    netif_tx_request_t requests[4];
    start(&script, state);
    send_frame(&script, &app_memory, requests);
    assert_int_equal(requests[0].size, FRAME_HEADERS + 2000);
    assert_int_equal(requests[0].flags, MORE | EXTRA | NETTXF_csum_blank | NETTXF_data_validated);
    assert_memory_equal(&requests[1], &GSO, sizeof GSO);
    assert_int_equal(requests[2].flags, MORE);
    assert_int_equal(requests[2].offset, 3000);
    assert_int_equal(requests[2].size, 1096);
    assert_int_equal(requests[3].flags, 0);
    assert_int_equal(requests[3].size, 904);
    assert_memory_equal(script_page(&script, requests[3].gref, false), app_memory.store.base + 4096,
                        904);

    respond(&script, requests[3].id, NETIF_RSP_OKAY);
    respond(&script, requests[0].id, NETIF_RSP_ERROR);
    respond(&script, 0xbeef, NETIF_RSP_NULL);
    script_push(&script);
    assert_int_equal(app_memory.store.references, 2);
    respond(&script, requests[2].id, NETIF_RSP_OKAY);
    script_push(&script);
    app_memory_finish(&app_memory);

    const grant_entry_v1_t *entries = (const void *)script.peer_grants.base;
    assert_int_equal(entries[requests[3].gref].flags, GTF_invalid);
    assert_int_equal(script.fixture.counters->dropped[DROP_LINK_ERROR], 1);
    ring_fixture_wait(&script.fixture, 12 * SECOND);
    assert_true(script.end->link->device->up);
    script_finish(&script);
}

static void false_responses_are_fatal(void **state)
{
    static const char *const reasons[] = {"not in flight", "not in flight", "not in flight",
                                          "extra slot that was not sent", "more slots than"};
    for (size_t i = 0; i < ARRAY_LENGTH(reasons); i++) {
        struct script script;
        struct app_memory app_memory;
        netif_tx_request_t requests[4];
        start(&script, state);
        send_frame(&script, &app_memory, requests);
        respond(&script, requests[0].id, NETIF_RSP_OKAY);
        respond(&script, 0, NETIF_RSP_NULL);
        const unsigned ids[] = {requests[0].id, requests[3].id + 1U, 0xffff, 0, requests[2].id};
        respond(&script, ids[i], i == 3 ? NETIF_RSP_NULL : NETIF_RSP_OKAY);
        if (i == 4)
            script.tx_back.rsp_prod_pvt += 2;
        script_push(&script);
        app_memory_finish(&app_memory);
        finish_closed(&script, reasons[i]);
    }
}

static void any_slot_left_unanswered_is_a_pause(void **state)
{
    for (size_t withheld = 0; withheld < 4; withheld++) {
        struct script script;
        struct app_memory app_memory;
        netif_tx_request_t requests[4];
        start(&script, state);
        ring_fixture_wait(&script.fixture, 3 * SECOND);
        send_frame(&script, &app_memory, requests);
        for (size_t i = 0; i < 4; i++)
            if (i != withheld)
                respond(&script, requests[i].id, i == 1 ? NETIF_RSP_NULL : NETIF_RSP_OKAY);
        script_push(&script);
        ring_fixture_wait(&script.fixture, 60 * SECOND);
        assert_true(script.end->link->device->up && script.end->link->peer_paused);
        respond(&script, requests[withheld].id, withheld == 1 ? NETIF_RSP_NULL : NETIF_RSP_OKAY);
        script_push(&script);
        assert_false(script.end->link->peer_paused);
        app_memory_finish(&app_memory);
        script_finish(&script);
    }
}

static void our_own_pause_is_not_held_against_the_peer(void **state)
{
    struct script script;
    struct app_memory app_memory;
    netif_tx_request_t requests[4];
    start(&script, state);
    struct runtime *runtime = &script.fixture.pool_fixture.runtime;
    send_frame(&script, &app_memory, requests);
    runtime->now += 60 * SECOND;
    timer_wheel_run(&runtime->timers, runtime->now);
    ring_fixture_run_until_idle(&script.fixture);
    assert_true(script.end->link->device->up);

    /* Nor are answers that we had not looked at. */
    for (size_t i = 0; i < 4; i++)
        respond(&script, requests[i].id, i == 1 ? NETIF_RSP_NULL : NETIF_RSP_OKAY);
    RING_PUSH_RESPONSES(&script.tx_back);
    pool_fixture_advance(&script.fixture.pool_fixture, 20 * SECOND);
    ring_fixture_run_until_idle(&script.fixture);
    assert_true(script.end->link->device->up);
    app_memory_finish(&app_memory);
    script_finish(&script);
}

#define PLAYING(test, part) ((struct CMUnitTest){#test " " #part, test, NULL, NULL, &parts[part]})
#define RECEIVING(test) PLAYING(test, PLAY_FRONTEND), PLAYING(test, PLAY_REVERSE_BACKEND)
#define SENDING(test) PLAYING(test, PLAY_BACKEND), PLAYING(test, PLAY_REVERSE_FRONTEND)

int main(void)
{
    enum script_part parts[] = {PLAY_FRONTEND, PLAY_BACKEND, PLAY_REVERSE_FRONTEND,
                                PLAY_REVERSE_BACKEND};
    const struct CMUnitTest tests[] = {
        RECEIVING(nineteen_slots_pass_and_twenty_two_are_fatal),
        RECEIVING(empty_and_tiny_slots_pass),
        RECEIVING(bad_sizes_and_grants_are_only_dropped),
        RECEIVING(a_slot_that_crosses_its_page_is_fatal),
        RECEIVING(a_packet_that_runs_past_the_index_is_fatal),
        RECEIVING(an_index_out_of_range_is_fatal),
        RECEIVING(bad_extras_are_fatal),
        RECEIVING(gso_without_a_blank_checksum_is_repaired),
        RECEIVING(checksum_flags_are_read),
        SENDING(requests_are_xens_and_complete_in_any_order),
        SENDING(false_responses_are_fatal),
        SENDING(any_slot_left_unanswered_is_a_pause),
        SENDING(our_own_pause_is_not_held_against_the_peer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
