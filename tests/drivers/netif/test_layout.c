/* Structures and constants against Xen's public headers, and the arithmetic of rings and grants. */
#include "drivers/netif/grant_table.h"
#include "drivers/netif/scripted_peer.h"

#include "base/prng.h"

#define SAME_FIELD(ours, our_field, xens, xen_field)                                      \
    do {                                                                                  \
        assert_int_equal(offsetof(ours, our_field), offsetof(xens, xen_field));           \
        assert_int_equal(sizeof(((ours *)0)->our_field), sizeof(((xens *)0)->xen_field)); \
    } while (0)

static void slots_match(void **state)
{
    (void)state;
    assert_int_equal(sizeof(union tx_slot), sizeof(union netif_tx_sring_entry));
    SAME_FIELD(struct tx_request, grant, netif_tx_request_t, gref);
    SAME_FIELD(struct tx_request, offset, netif_tx_request_t, offset);
    SAME_FIELD(struct tx_request, flags, netif_tx_request_t, flags);
    SAME_FIELD(struct tx_request, id, netif_tx_request_t, id);
    SAME_FIELD(struct tx_request, size, netif_tx_request_t, size);
    SAME_FIELD(struct tx_response, id, netif_tx_response_t, id);
    SAME_FIELD(struct tx_response, status, netif_tx_response_t, status);

    assert_int_equal(sizeof(union rx_slot), sizeof(union netif_rx_sring_entry));
    SAME_FIELD(struct rx_request, id, netif_rx_request_t, id);
    SAME_FIELD(struct rx_request, grant, netif_rx_request_t, gref);
    SAME_FIELD(struct rx_response, id, netif_rx_response_t, id);
    SAME_FIELD(struct rx_response, offset, netif_rx_response_t, offset);
    SAME_FIELD(struct rx_response, flags, netif_rx_response_t, flags);
    SAME_FIELD(struct rx_response, status, netif_rx_response_t, status);

    assert_int_equal(sizeof(struct extra_info), sizeof(netif_extra_info_t));
    SAME_FIELD(struct extra_info, type, netif_extra_info_t, type);
    SAME_FIELD(struct extra_info, flags, netif_extra_info_t, flags);
    SAME_FIELD(struct extra_info, gso_size, netif_extra_info_t, u.gso.size);
    SAME_FIELD(struct extra_info, gso_type, netif_extra_info_t, u.gso.type);
    SAME_FIELD(struct extra_info, gso_features, netif_extra_info_t, u.gso.features);
}

static void pages_match(void **state)
{
    (void)state;
    SAME_FIELD(struct ring_page, requests.produced, netif_tx_sring_t, req_prod);
    SAME_FIELD(struct ring_page, requests.event, netif_tx_sring_t, req_event);
    SAME_FIELD(struct ring_page, responses.produced, netif_tx_sring_t, rsp_prod);
    SAME_FIELD(struct ring_page, responses.event, netif_tx_sring_t, rsp_event);
    assert_int_equal(offsetof(struct ring_page, tx), offsetof(netif_tx_sring_t, ring));
    assert_int_equal(offsetof(struct ring_page, rx), offsetof(netif_rx_sring_t, ring));
    assert_int_equal(RING_SLOTS, __CONST_RING_SIZE(netif_tx, NETIF_PAGE));
    assert_int_equal(RING_SLOTS, __CONST_RING_SIZE(netif_rx, NETIF_PAGE));

    assert_int_equal(GRANTS_PER_PAGE, NETIF_PAGE / sizeof(grant_entry_v1_t));
    SAME_FIELD(union grant_entry, flags, grant_entry_v1_t, flags);
    SAME_FIELD(union grant_entry, domain, grant_entry_v1_t, domid);
    SAME_FIELD(union grant_entry, frame, grant_entry_v1_t, frame);

    struct ring_page ours = {0};
    netif_tx_sring_t xens;
    struct ring ring;
    ring_create(&ring, &ours, false);
    SHARED_RING_INIT(&xens);
    assert_memory_equal(&ours, &xens, offsetof(netif_tx_sring_t, ring));
}

static void constants_match(void **state)
{
    (void)state;
    static const int pairs[][2] = {
        {NETIF_SLOTS_SENT, XEN_NETIF_NR_SLOTS_MIN},
        {TX_CHECKSUM_BLANK, NETTXF_csum_blank},
        {TX_DATA_VALIDATED, NETTXF_data_validated},
        {RX_CHECKSUM_BLANK, NETRXF_csum_blank},
        {RX_DATA_VALIDATED, NETRXF_data_validated},
        {SLOT_MORE_DATA, NETTXF_more_data},
        {SLOT_MORE_DATA, NETRXF_more_data},
        {SLOT_EXTRA_INFO, NETTXF_extra_info},
        {SLOT_EXTRA_INFO, NETRXF_extra_info},
        {STATUS_DROPPED, NETIF_RSP_DROPPED},
        {STATUS_ERROR, NETIF_RSP_ERROR},
        {STATUS_OKAY, NETIF_RSP_OKAY},
        {STATUS_NULL, NETIF_RSP_NULL},
        {EXTRA_GSO, XEN_NETIF_EXTRA_TYPE_GSO},
        {EXTRA_MULTICAST_ADD, XEN_NETIF_EXTRA_TYPE_MCAST_ADD},
        {EXTRA_MULTICAST_DELETE, XEN_NETIF_EXTRA_TYPE_MCAST_DEL},
        {EXTRA_HASH, XEN_NETIF_EXTRA_TYPE_HASH},
        {EXTRA_MORE, XEN_NETIF_EXTRA_FLAG_MORE},
        {GSO_TCP_IPV4, XEN_NETIF_GSO_TYPE_TCPV4},
        {GSO_TCP_IPV6, XEN_NETIF_GSO_TYPE_TCPV6},
        {GRANTS_RESERVED, GNTTAB_NR_RESERVED_ENTRIES},
        {GRANT_PERMIT_ACCESS, GTF_permit_access},
        {GRANT_TYPE_MASK, GTF_type_mask},
        {GRANT_READ_ONLY, GTF_readonly},
        {XENBUS_UNKNOWN, XenbusStateUnknown},
        {XENBUS_INITIALISING, XenbusStateInitialising},
        {XENBUS_INIT_WAIT, XenbusStateInitWait},
        {XENBUS_INITIALISED, XenbusStateInitialised},
        {XENBUS_CONNECTED, XenbusStateConnected},
        {XENBUS_CLOSING, XenbusStateClosing},
        {XENBUS_CLOSED, XenbusStateClosed},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(pairs); i++)
        assert_int_equal(pairs[i][0], pairs[i][1]);
}

static void events_follow_xens_rule_across_the_wrap(void **state)
{
    (void)state;
    const uint32_t start = UINT32_MAX - 4;
    for (uint32_t event = start - 2; event != 12; event++) {
        for (uint32_t count = 0; count < 10; count++) {
            struct ring_page ours = {.responses = {start, event}};
            struct ring ring;
            ring_attach(&ring, &ours, false);
            ring.produced += count;

            netif_tx_sring_t xens = {.rsp_prod = start, .rsp_event = event};
            netif_tx_back_ring_t back = {.rsp_prod_pvt = start + count, .sring = &xens};
            int notify;
            RING_PUSH_RESPONSES_AND_CHECK_NOTIFY(&back, notify);
            assert_int_equal(ring_publish(&ring), notify);
            assert_int_equal(ours.responses.produced, xens.rsp_prod);
        }
    }
}

static void grants_agree_with_a_model(void **state)
{
    (void)state;
    enum {
        PAGES = 3,
        SIZE = PAGES * GRANTS_PER_PAGE
    };
    static grant_entry_v1_t entries[SIZE] __attribute__((aligned(8)));
    struct grant_table table;
    struct grant_account account;
    struct grant_view view = {.table = &table, .entries = (void *)entries};
    struct prng prng = {1};
    uint32_t held[SIZE + 1];
    size_t count = 0;
    size_t refusals = 0;
    grant_table_init(&table, PAGES);
    assert_true(grant_account_join(&account, &table.budget, table.budget.capacity, 0));
    for (uint32_t frame = 0; frame < 40000; frame++) {
        const bool filling = frame / 5000 % 2 == 0;
        if (count > 0 && prng_below(&prng, 4) < (filling ? 1U : 3U)) {
            uint32_t *victim = &held[prng_below(&prng, count)];
            grant_revoke(&view, victim, 1, false);
            grant_account_return(&account, 1);
            assert_int_equal(entries[*victim].flags, 0);
            *victim = held[--count];
        } else if (grant_account_take(&account, 1)) {
            grant_issue(&view, &frame, 1, false, &held[count]);
            assert_in_range(held[count], GRANTS_RESERVED, SIZE - 1);
            assert_int_equal(entries[held[count]].frame, frame);
            assert_int_equal(entries[held[count]].flags, GTF_permit_access | GTF_readonly);
            for (size_t i = 0; i < count; i++)
                if (held[i] == held[count])
                    fail_msg("grant %u was issued twice", held[i]);
            count++;
        } else {
            assert_int_equal(count, SIZE - GRANTS_RESERVED);
            refusals++;
        }
        assert_int_equal(view.held, count);
    }
    assert_true(refusals > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slots_match),
        cmocka_unit_test(pages_match),
        cmocka_unit_test(constants_match),
        cmocka_unit_test(events_follow_xens_rule_across_the_wrap),
        cmocka_unit_test(grants_agree_with_a_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
