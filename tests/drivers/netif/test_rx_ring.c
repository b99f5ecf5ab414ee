/* The rules of Xen's receive ring, against a scripted backend and a scripted frontend. */
#include "drivers/netif/scripted_peer.h"

#define MORE NETRXF_more_data
#define EXTRA NETRXF_extra_info

static const struct netif_extra_info GSO = {.type = XEN_NETIF_EXTRA_TYPE_GSO,
                                            .u.gso = {FRAME_MSS, XEN_NETIF_GSO_TYPE_TCPV4, 0, 0}};

/* Answers the next request, with the pattern from `from` on in as much of it as is in the page. */
static netif_rx_response_t *fill(struct script *script, size_t from, unsigned offset, int status,
                                 unsigned flags)
{
    netif_rx_back_ring_t *ring = &script->rx_back;
    const RING_IDX index = ring->rsp_prod_pvt++;
    const netif_rx_request_t request = *RING_GET_REQUEST(ring, index);
    uint8_t *page = script_page(script, request.gref, true);
    memcpy(page + offset, pattern_at(from), NETIF_PAGE - offset);
    netif_rx_response_t *response = RING_GET_RESPONSE(ring, index);
    *response =
        (netif_rx_response_t){request.id, (uint16_t)offset, (uint16_t)flags, (int16_t)status};
    return response;
}

static void fill_extra(struct script *script, struct netif_extra_info extra)
{
    memcpy(fill(script, 0, 0, 0, 0), &extra, sizeof extra);
}

static void fill_chain(struct script *script, unsigned slots, unsigned size)
{
    for (unsigned i = 0; i < slots; i++)
        fill(script, i * size, 0, (int)size, i + 1 < slots ? MORE : 0);
}

static uint32_t posted(const struct script *script)
{
    return script->rx_back.sring->req_prod - script->rx_back.rsp_prod_pvt;
}

static void finish_closed(struct script *script, const char *reason)
{
    script_push(script);
    end_assert_down(script->end, reason);
    assert_int_equal(script->end->received.count, 0);
    script_finish(script);
}

static void an_extra_uses_a_request_but_not_its_page(void **state)
{
    (void)state;
    struct script script;
    script_start(&script, PLAY_BACKEND);
    assert_int_equal(posted(&script), 256);
    fill(&script, 0, 96, 4000, MORE | EXTRA | NETRXF_csum_blank);
    fill_extra(&script, GSO);
    fill(&script, 4000, 7, 0, MORE);
    fill(&script, 4000, 0, 4096, 0);
    script_push(&script);

    const struct packet *packet = script.end->received.head;
    frame_assert_pattern(packet, 0, 0);
    assert_int_equal(packet->chain.length, 8096);
    assert_int_equal(packet->segment_size, FRAME_MSS);
    assert_int_equal(packet->checksum, CHECKSUM_PARTIAL);
    assert_int_equal(posted(&script), 253);
    ring_fixture_discard(&script.fixture, script.end);
    assert_true(link_prepare_sleep(script.end->link));
    assert_int_equal(posted(&script), 256);

    fill(&script, 0, 0, 60, NETRXF_data_validated);
    script_push(&script);
    assert_int_equal(script.end->received.head->checksum, CHECKSUM_VERIFIED);
    script_finish(&script);
}

static void errors_runts_and_giants_are_only_dropped(void **state)
{
    (void)state;
    struct script script;
    script_start(&script, PLAY_BACKEND);
    fill(&script, 0, 0, 100, MORE);
    fill(&script, 0, 0, NETIF_RSP_ERROR, 0);
    fill_chain(&script, 1, 13);
    fill_chain(&script, 16, 4096);
    script_push(&script);
    assert_int_equal(script.fixture.counters->dropped[DROP_BAD_SLOT], 3);
    assert_int_equal(script.end->received.count, 0);
    assert_int_equal(posted(&script), 256);

    fill_chain(&script, 19, 100);
    script_push(&script);
    frame_assert_pattern(script.end->received.head, 0, 0);
    script_finish(&script);
}

static void a_backends_nonsense_is_fatal(void **state)
{
    (void)state;
    struct script script;
    script_start(&script, PLAY_BACKEND);
    script.rx_back.rsp_prod_pvt += 257;
    finish_closed(&script, "more slots than were posted");

    script_start(&script, PLAY_BACKEND);
    fill(&script, 0, 0, 100, 0)->id = 256;
    finish_closed(&script, "another's id");

    script_start(&script, PLAY_BACKEND);
    fill(&script, 0, 3997, 100, 0);
    finish_closed(&script, "crosses its page");

    script_start(&script, PLAY_BACKEND);
    fill_chain(&script, 20, 100);
    finish_closed(&script, "too many slots");

    script_start(&script, PLAY_BACKEND);
    fill(&script, 0, 0, 100, MORE);
    finish_closed(&script, "only part of a packet");

    script_start(&script, PLAY_BACKEND);
    fill(&script, 0, 0, 100, EXTRA);
    finish_closed(&script, "left out an extra");

    script_start(&script, PLAY_BACKEND);
    fill(&script, 0, 0, 100, EXTRA);
    fill_extra(&script, (struct netif_extra_info){.type = 9});
    finish_closed(&script, "unknown type");
}

/* ---- The end under test fills ---- */

static void post(struct script *script, unsigned id, uint32_t grant)
{
    const RING_IDX index = script->rx_front.req_prod_pvt++;
    *RING_GET_REQUEST(&script->rx_front, index) =
        (netif_rx_request_t){.id = (uint16_t)id, .gref = grant};
}

static const netif_rx_response_t *next_response(struct script *script)
{
    assert_true(RING_HAS_UNCONSUMED_RESPONSES(&script->rx_front));
    const RING_IDX index = script->rx_front.rsp_cons++;
    return RING_GET_RESPONSE(&script->rx_front, index);
}

static void a_frame_waits_for_all_its_requests_and_packs_them(void **state)
{
    (void)state;
    struct script script;
    struct app_memory app_memory;
    script_start(&script, PLAY_FRONTEND);
    assert_null(message_find(&script.heard, "fd-data"));
    app_memory_init(&app_memory, NULL, 5000);
    end_send(script.end, frame_of(script.fixture.pool, &app_memory, 0, 5000));
    for (unsigned i = 0; i < 3; i++) {
        assert_false(RING_HAS_UNCONSUMED_RESPONSES(&script.rx_front));
        assert_true(link_prepare_sleep(script.end->link));
        post(&script, 70 + i, SCRIPT_BUFFER_GRANT + i);
        int notify;
        RING_PUSH_REQUESTS_AND_CHECK_NOTIFY(&script.rx_front, notify);
        assert_true(notify);
        ring_fixture_run_until_idle(&script.fixture);
    }
    const netif_rx_response_t first = {
        70, 0, MORE | EXTRA | NETRXF_csum_blank | NETRXF_data_validated, 4096};
    const netif_rx_response_t last = {72, 0, 0, FRAME_HEADERS + 5000 - 4096};
    assert_memory_equal(next_response(&script), &first, sizeof first);
    assert_memory_equal(next_response(&script), &GSO, sizeof GSO);
    assert_memory_equal(next_response(&script), &last, sizeof last);

    const uint8_t *buffers = script.pages.base + 2 * NETIF_PAGE;
    const size_t in_first = NETIF_PAGE - FRAME_HEADERS;
    assert_memory_equal(buffers + FRAME_HEADERS, app_memory.store.base, in_first);
    assert_memory_equal(buffers + 2 * NETIF_PAGE, app_memory.store.base + in_first,
                        5000 - in_first);
    app_memory_finish(&app_memory);
    script_finish(&script);
}

static void a_page_that_is_not_granted_for_writing_gets_an_error(void **state)
{
    (void)state;
    static const uint32_t grants[] = {0, 512, SCRIPT_DATA_GRANT, SCRIPT_DATA_GRANT + 1,
                                      SCRIPT_BUFFER_GRANT};
    struct script script;
    script_start(&script, PLAY_FRONTEND);
    grant_entry_v1_t *entries = (void *)script.grants.base;
    entries[SCRIPT_DATA_GRANT + 1].flags = GTF_permit_access; /* though the data is sealed */
    entries[SCRIPT_BUFFER_GRANT].flags |= GTF_readonly;
    for (unsigned i = 0; i < ARRAY_LENGTH(grants); i++) {
        post(&script, i, grants[i]);
        script_push(&script);
        end_send(script.end, frame_new(script.fixture.pool, false, 0, 0));
        const netif_rx_response_t *response = next_response(&script);
        assert_int_equal(response->id, i);
        assert_int_equal(response->status, NETIF_RSP_ERROR);
        assert_int_equal(script.fixture.counters->dropped[DROP_BAD_SLOT], i + 1);
    }
    assert_true(script.end->link->device->up);
    script_finish(&script);
}

static void a_frontend_that_posts_too_much_is_closed_and_nothing_waited_for(void **state)
{
    (void)state;
    struct script script;
    script_start(&script, PLAY_FRONTEND);
    script.rx_front.req_prod_pvt += 257;
    script_push(&script);
    end_send(script.end, frame_new(script.fixture.pool, false, 0, 0));
    assert_false(link_prepare_sleep(script.end->link));
    finish_closed(&script, "more requests than the ring holds");

    script_start(&script, PLAY_FRONTEND);
    end_send(script.end, frame_new(script.fixture.pool, false, 0, 0));
    ring_fixture_wait(&script.fixture, 60 * SECOND);
    assert_true(script.end->link->device->up && script.end->link->peer_paused);
    assert_int_equal(script.end->link->backlog.count, 1);
    script_finish(&script);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_extra_uses_a_request_but_not_its_page),
        cmocka_unit_test(errors_runts_and_giants_are_only_dropped),
        cmocka_unit_test(a_backends_nonsense_is_fatal),
        cmocka_unit_test(a_frame_waits_for_all_its_requests_and_packs_them),
        cmocka_unit_test(a_page_that_is_not_granted_for_writing_gets_an_error),
        cmocka_unit_test(a_frontend_that_posts_too_much_is_closed_and_nothing_waited_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
