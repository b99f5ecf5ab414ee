/* Ring slots, indices and grants from a connected peer, to each of the four ring halves. */
#include "drivers/netif/scripted_peer.h"
#include "link/burst.h"

#define STEPS_MAX 600

enum step {
    TX_REQUEST,
    TX_RESPONSE,
    RX_REQUEST,
    RX_RESPONSE,
    SKIP_SLOTS,
    CHANGE_GRANT,
    PUBLISH,
    SEND,
    RELEASE,
    SLEEP,
    HANG_UP,
    STEP_KINDS,
};

struct input {
    const uint8_t *data;
    size_t size;
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Past the end of the input there are zeros. */
static void take(struct input *input, void *to, size_t size)
{
    const size_t length = MIN(size, input->size);
    memset(to, 0, size);
    memcpy(to, input->data, length);
    input->data += length;
    input->size -= length;
}

static uint8_t take_byte(struct input *input)
{
    uint8_t byte;
    take(input, &byte, 1);
    return byte;
}

/* The index that the script moves for each of the first four steps. */
static RING_IDX *index_of(struct script *script, unsigned step)
{
    RING_IDX *indices[] = {&script->tx_front.req_prod_pvt, &script->tx_back.rsp_prod_pvt,
                           &script->rx_front.req_prod_pvt, &script->rx_back.rsp_prod_pvt};
    return indices[step % ARRAY_LENGTH(indices)];
}

static void write_slot(struct script *script, struct input *input, enum step step)
{
    const RING_IDX index = (*index_of(script, step))++;
    if (step == TX_REQUEST)
        take(input, RING_GET_REQUEST(&script->tx_front, index), sizeof(netif_tx_request_t));
    else if (step == RX_REQUEST)
        take(input, RING_GET_REQUEST(&script->rx_front, index), sizeof(netif_rx_request_t));
    else if (step == TX_RESPONSE && script->tx_back.sring)
        take(input, RING_GET_RESPONSE(&script->tx_back, index), sizeof(netif_tx_response_t));
    else if (step == RX_RESPONSE && script->rx_back.sring)
        take(input, RING_GET_RESPONSE(&script->rx_back, index), sizeof(netif_rx_response_t));
}

/* Reads every byte, so that a buffer outside the peer's memory is noticed. */
static void release(struct script *script)
{
    static uint8_t bytes[LINK_BIG_FRAME_MAX];
    struct packet *packet = packet_queue_pop(&script->end->received);
    if (!packet)
        return;
    const bool may_be_big = script->part == PLAY_BIG_TCP_FRONTEND && script->end->link->find_flow;
    assert_in_range(packet->chain.length, NETIF_FRAME_MIN,
                    may_be_big && packet->segment_size ? LINK_BIG_FRAME_MAX : LINK_FRAME_MAX);
    assert_true(chain_peek(&packet->chain, 0, bytes, packet->chain.length));
    packet_free(script->fixture.pool, packet);
}

/* The shortest frames are written straight into the ring, alone or as a burst, where it can. */
static void send_frame(struct script *script, uint8_t size, struct app_memory *app_memory)
{
    struct link_queue *link = script->end->link;
    struct dma_segment frames[] = {{NULL, 60}, {NULL, 60}, {NULL, 200}};
    size_t count = 0;
    if (size == 1)
        count = (frames->data = link_reserve_frame(link, frames->length, false)) != NULL;
    else if (size == 2)
        count = link_reserve_burst(link, frames, ARRAY_LENGTH(frames));
    for (size_t i = 0; i < count; i++)
        memset(frames[i].data, 0, frames[i].length);
    if (count > 0)
        link_flush(link);
    else
        end_send(script->end, frame_of(script->fixture.pool, app_memory, 0, 1 + size * 64U));
}

static void run_step(struct script *script, struct input *input, struct app_memory *app_memory)
{
    const enum step step = take_byte(input) % STEP_KINDS;
    switch (step) {
    case SKIP_SLOTS: {
        RING_IDX *index = index_of(script, take_byte(input));
        *index += take_byte(input) * 2U - 64;
        break;
    }
    case CHANGE_GRANT: {
        uint8_t *entry = script->grants.base + take_byte(input) * sizeof(grant_entry_v1_t);
        take(input, entry, sizeof(grant_entry_v1_t));
        break;
    }
    case PUBLISH:
        script_push(script);
        break;
    case SEND:
        send_frame(script, take_byte(input), app_memory);
        break;
    case RELEASE:
        release(script);
        break;
    case SLEEP:
        if (link_prepare_sleep(script->end->link))
            pool_fixture_advance(&script->fixture.pool_fixture, 6 * SECOND);
        break;
    case HANG_UP:
        script_hang_up(script);
        break;
    default:
        write_slot(script, input, step);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    struct input input = {data, size};
    struct script script;
    struct app_memory app_memory;
    const uint8_t setup = take_byte(&input);
    script_start(&script, setup % PLAY_COUNT);
    if (script.part == PLAY_BIG_TCP_FRONTEND && setup / PLAY_COUNT % 2)
        script.end->link->find_flow = end_find_no_flow;
    frame_write_headers(script.data.base, false, 100);
    frame_write_headers(script.data.base + NETIF_PAGE, false, LINK_FRAME_MAX);
    frame_write_headers(script.data.base + 2 * NETIF_PAGE, true, LINK_FRAME_MAX);
    app_memory_init(&app_memory, NULL, 16 * KIB);
    for (unsigned steps = 0; steps < STEPS_MAX && input.size > 0; steps++)
        run_step(&script, &input, &app_memory);
    script_push(&script);

    assert_true(script.end->link->device->up || script.end->link->device->down_reason[0]);
    while (script.end->received.head)
        release(&script);
    assert_int_equal(script.end->link->rx_budget.borrowed, 0);
    ring_fixture_close(script.end);
    app_memory_finish(&app_memory);
    script_finish(&script);
    return 0;
}
