/* The scripted peer's memory and handshake. */
#include "drivers/netif/scripted_peer.h"

#include <stdio.h>
#include <unistd.h>

#include "drivers/netif/xenbus.h"
#include "os/doorbell.h"

#define WRITABLE_PAGES (2 + SCRIPT_BUFFERS)

static bool plays_frontend(const struct script *script)
{
    return script->part != PLAY_BACKEND && script->part != PLAY_REVERSE_BACKEND;
}

static void make_memory(struct script *script)
{
    int *fds = script->own.fds;
    fds[SCRIPT_DOORBELL] = doorbell_new();
    fds[SCRIPT_GRANTS] = shared_memory_new("sheaf-script", NETIF_PAGE, PEER_READS, &script->grants);
    fds[SCRIPT_DATA] = shared_memory_new("sheaf-script", SCRIPT_DATA_PAGES * NETIF_PAGE, PEER_READS,
                                         &script->data);
    fds[SCRIPT_PAGES] =
        shared_memory_new("sheaf-script", WRITABLE_PAGES * NETIF_PAGE, PEER_WRITES, &script->pages);
    for (script->own.count = 0; script->own.count <= SCRIPT_PAGES; script->own.count++)
        assert_true(fds[script->own.count] >= 0);

    grant_entry_v1_t *entries = (void *)script->grants.base;
    for (uint32_t i = 0; i < SCRIPT_DATA_PAGES; i++)
        entries[SCRIPT_DATA_GRANT + i] = (grant_entry_v1_t){GTF_permit_access | GTF_readonly, 0, i};
    for (uint32_t i = 0; i < WRITABLE_PAGES; i++)
        entries[SCRIPT_TX_RING_GRANT + i] =
            (grant_entry_v1_t){GTF_permit_access, 0, SCRIPT_DATA_PAGES + i};
    memcpy(script->data.base, pattern_at(0), script->data.size);
}

void script_init(struct script *script, enum script_part part, uint32_t start)
{
    *script = (struct script){.part = part, .socket = -1};
    ring_fixture_init(&script->fixture);
    script->end = plays_frontend(script) ? &script->fixture.back : &script->fixture.front;
    make_memory(script);

    netif_tx_sring_t *tx = (void *)script->pages.base;
    netif_rx_sring_t *rx = (void *)(script->pages.base + NETIF_PAGE);
    tx->req_prod = tx->rsp_prod = rx->req_prod = rx->rsp_prod = start;
    tx->req_event = tx->rsp_event = rx->req_event = rx->rsp_event = start + 1;
    if (part >= PLAY_RUNS_FRONTEND)
        memcpy(script->pages.base + SCRIPT_RESPONSES_APART, &tx->rsp_prod, 2 * sizeof(RING_IDX));
    FRONT_RING_ATTACH(&script->tx_front, tx, start, NETIF_PAGE);
    FRONT_RING_ATTACH(&script->rx_front, rx, start, NETIF_PAGE);
}

void script_connect(struct script *script)
{
    struct fixture *fixture = &script->fixture;
    struct sockaddr_un address;
    struct sheaf_error error;
    assert_int_equal(unix_address_init(&address, fixture->path, &error), 0);
    if (plays_frontend(script)) {
        ring_fixture_open(fixture, script->end);
        script->socket = unix_connect(&address, SOCK_SEQPACKET);
    } else {
        struct unix_listener listener;
        assert_int_equal(unix_listen(&listener, &address, SOCK_SEQPACKET, &error), 0);
        ring_fixture_open(fixture, script->end);
        script->socket = unix_accept(&listener);
        unix_listener_close(&listener, &address);
    }
    assert_true(script->socket >= 0);
    ring_fixture_run_until_idle(fixture);
    assert_int_equal(script_receive(script),
                     plays_frontend(script) ? XenbusStateInitWait : XenbusStateInitialising);
}

void script_send(struct script *script, const char *text)
{
    const struct descriptors *descriptors = strstr(text, "fd-") ? &script->own : NULL;
    assert_int_equal(unix_send(script->socket, text, strlen(text), descriptors), 0);
    ring_fixture_run_until_idle(&script->fixture);
}

uint32_t script_receive(struct script *script)
{
    struct message *heard = &script->heard;
    descriptors_close(&heard->descriptors);
    const ssize_t length =
        unix_receive(script->socket, heard->text, sizeof heard->text, &heard->descriptors);
    assert_true(length > 0);
    heard->length = (size_t)length;
    uint32_t state;
    assert_null(message_parse(heard, &state));
    return state;
}

uint32_t script_received_number(const struct script *script, const char *key)
{
    uint32_t value = 0;
    assert_true(key_parse(message_find(&script->heard, key), &value));
    return value;
}

static void map_peer(struct script *script, const char *key, enum peer_access access,
                     struct mapping *mapping)
{
    const int fd = message_find_descriptor(&script->heard, key);
    assert_int_equal(shared_memory_map(fd, 1024 * MIB, access, mapping), 0);
}

uint8_t *script_page(const struct script *script, uint32_t grant, bool writable)
{
    const grant_entry_v1_t *entries = (const void *)script->peer_grants.base;
    assert_in_range(grant, GNTTAB_NR_RESERVED_ENTRIES,
                    script->peer_grants.size / sizeof *entries - 1);
    assert_int_equal(entries[grant].flags, GTF_permit_access | (writable ? 0 : GTF_readonly));
    const size_t offset = entries[grant].frame * NETIF_PAGE;
    assert_int_equal(offset >= script->peer_data.size, writable);
    return writable ? script->peer_pages.base + (offset - script->peer_data.size)
                    : script->peer_data.base + offset;
}

static void attach(struct script *script, const char *tx_key)
{
    map_peer(script, "fd-grants", PEER_READS, &script->peer_grants);
    map_peer(script, "fd-data", PEER_READS, &script->peer_data);
    map_peer(script, "fd-pages", PEER_WRITES, &script->peer_pages);
    netif_tx_sring_t *tx =
        (void *)script_page(script, script_received_number(script, tx_key), true);
    BACK_RING_INIT(&script->tx_back, tx, NETIF_PAGE);
    if (script->part != PLAY_BACKEND)
        return;
    netif_rx_sring_t *rx =
        (void *)script_page(script, script_received_number(script, "rx-ring-ref"), true);
    BACK_RING_INIT(&script->rx_back, rx, NETIF_PAGE);
}

void script_handshake(struct script *script)
{
    static const char *const openings[PLAY_COUNT] = {
        [PLAY_FRONTEND] = "sheaf-ring=1\nstate=4\n" SCRIPT_FRONTEND_KEYS,
        [PLAY_REVERSE_FRONTEND] = "sheaf-ring=1\nstate=4\nrequest-reverse-tx=1\n"
                                  "tx-ring-ref=100\n" SCRIPT_FEATURES SCRIPT_DESCRIPTORS,
        [PLAY_RUNS_FRONTEND] = "sheaf-ring=1\nstate=4\nrequest-run-slots=1\n" SCRIPT_FRONTEND_KEYS,
        [PLAY_BIG_TCP_FRONTEND] =
            "sheaf-ring=1\nstate=4\nrequest-run-slots=1\nfeature-big-tcp=1\nrequest-reverse-tx=1\n"
            "tx-ring-ref=100\n" SCRIPT_FEATURES SCRIPT_DESCRIPTORS,
        [PLAY_BACKEND] = "sheaf-ring=1\nstate=2\nfeature-rx-copy=1\n" SCRIPT_FEATURES,
        [PLAY_REVERSE_BACKEND] = "sheaf-ring=1\nstate=2\nfeature-reverse-tx=1\n" SCRIPT_FEATURES,
    };
    script_send(script, openings[script->part]);
    assert_int_equal(script_receive(script), XenbusStateConnected);
    if (script->part != PLAY_FRONTEND && script->part != PLAY_RUNS_FRONTEND)
        attach(script, plays_frontend(script) ? "reverse-tx-ring-ref" : "tx-ring-ref");
    if (script->part == PLAY_BACKEND)
        script_send(script, "sheaf-ring=1\nstate=4\nfd-doorbell=0\n");
    if (script->part == PLAY_REVERSE_BACKEND)
        script_send(script, "sheaf-ring=1\nstate=4\nreverse-tx-ring-ref=100\n" SCRIPT_DESCRIPTORS);
    assert_true(script->end->link->device->up);
}

void script_start(struct script *script, enum script_part part)
{
    script_init(script, part, UINT32_MAX - 1);
    script_connect(script);
    script_handshake(script);
}

void script_hang_up(struct script *script)
{
    if (script->socket >= 0)
        close(script->socket);
    script->socket = -1;
}

void script_finish(struct script *script)
{
    const struct mapping mappings[] = {script->grants,      script->data,      script->pages,
                                       script->peer_grants, script->peer_data, script->peer_pages};
    for (size_t i = 0; i < ARRAY_LENGTH(mappings); i++)
        shared_memory_unmap(mappings[i].base, mappings[i].size);
    descriptors_close(&script->own);
    descriptors_close(&script->heard.descriptors);
    script_hang_up(script);
    ring_fixture_finish(&script->fixture);
}

void script_request(struct script *script, unsigned page, unsigned offset, unsigned size,
                    unsigned flags)
{
    const RING_IDX index = script->tx_front.req_prod_pvt++;
    *RING_GET_REQUEST(&script->tx_front, index) =
        (netif_tx_request_t){.gref = SCRIPT_DATA_GRANT + page,
                             .offset = (uint16_t)offset,
                             .flags = (uint16_t)flags,
                             .id = (uint16_t)index,
                             .size = (uint16_t)size};
}

void script_extra(struct script *script, struct netif_extra_info extra)
{
    const RING_IDX index = script->tx_front.req_prod_pvt++;
    memcpy(RING_GET_REQUEST(&script->tx_front, index), &extra, sizeof extra);
}

void script_push(struct script *script)
{
    RING_PUSH_REQUESTS(&script->tx_front);
    RING_PUSH_REQUESTS(&script->rx_front);
    if (script->tx_back.sring)
        RING_PUSH_RESPONSES(&script->tx_back);
    if (script->tx_back.sring && script->part == PLAY_BIG_TCP_FRONTEND)
        memcpy((uint8_t *)script->tx_back.sring + SCRIPT_RESPONSES_APART,
               &script->tx_back.rsp_prod_pvt, sizeof(RING_IDX));
    if (script->rx_back.sring)
        RING_PUSH_RESPONSES(&script->rx_back);
    ring_fixture_run_until_idle(&script->fixture);
}
