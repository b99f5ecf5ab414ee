/* Handshake messages to either role. The first byte picks the role, and nulls part the messages. */
#include "drivers/netif/scripted_peer.h"

#define MESSAGES_MAX 8

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    struct script script;
    script_init(&script, data[0] & 1 ? PLAY_BACKEND : PLAY_FRONTEND, 0);
    script.end->ring.receive_copy = data[0] & 2;
    script_connect(&script);

    const uint8_t *end = data + size;
    const uint8_t *text = data + 1;
    for (unsigned count = 0; count < MESSAGES_MAX && text < end; count++) {
        const size_t length = strnlen((const char *)text, (size_t)(end - text));
        if (unix_send(script.socket, text, length, &script.own) < 0)
            break;
        text += MIN(length + 1, (size_t)(end - text));
        ring_fixture_run_until_idle(&script.fixture);

        const struct link_queue *link = script.end->link;
        assert_true(link->device->up || link->device->down_reason[0]);
        assert_in_range(link->device->caps.mtu, LINK_MTU_MIN, LINK_MTU_MAX);
        for (const char *at = link->device->down_reason; *at; at++)
            assert_in_range(*at, ' ', '~');
        end_send(script.end, frame_new(script.fixture.pool, false, 0, 0));
    }
    script_finish(&script);
    return 0;
}
