#include "drivers/netif/features.h"

#include <stdio.h>

#include "drivers/netif/ring.h"

#define KEY_SCATTER_GATHER "feature-sg"
#define KEY_TSO_IPV4 "feature-gso-tcpv4"
#define KEY_TSO_IPV6 "feature-gso-tcpv6"
#define KEY_NO_CHECKSUM_IPV4 "feature-no-csum-offload"
#define KEY_CHECKSUM_IPV6 "feature-ipv6-csum-offload"

bool key_parse(const char *text, uint32_t *value)
{
    if (!text || !*text)
        return false;
    uint64_t number = 0;
    for (; *text; text++) {
        if (*text < '0' || *text > '9')
            return false;
        number = number * 10 + (uint64_t)(*text - '0');
        if (number > UINT32_MAX)
            return false;
    }
    *value = (uint32_t)number;
    return true;
}

bool key_is_on(struct transport *transport, const char *key)
{
    uint32_t value;
    return key_parse(transport->calls->read_key(transport, key), &value) && value != 0;
}

const char *key_of_queue(char buffer[KEY_SIZE], const char *key, size_t queue, size_t count)
{
    if (count == 1)
        return key;
    (void)snprintf(buffer, KEY_SIZE, "queue-%u/%s", (unsigned)queue, key);
    return buffer;
}

void features_advertise(struct transport *transport, const struct link_settings *settings)
{
    const struct transport_calls *calls = transport->calls;
    const bool large = link_offloads_for(settings) & LINK_TSO_IPV4;
    calls->write_key(transport, KEY_SCATTER_GATHER, settings->scatter_gather);
    calls->write_key(transport, KEY_TSO_IPV4, large);
    calls->write_key(transport, KEY_TSO_IPV6, large);
    calls->write_key(transport, KEY_NO_CHECKSUM_IPV4, !settings->checksum);
    calls->write_key(transport, KEY_CHECKSUM_IPV6, settings->checksum);
    if (settings->mtu)
        calls->write_key(transport, KEY_MTU, settings->mtu);
}

static unsigned agree_offloads(struct transport *transport, bool checksum, bool segmentation)
{
    unsigned offloads = 0;
    if (checksum && !key_is_on(transport, KEY_NO_CHECKSUM_IPV4)) {
        offloads |= LINK_CHECKSUM_IPV4;
        if (segmentation && key_is_on(transport, KEY_TSO_IPV4))
            offloads |= LINK_TSO_IPV4;
    }
    if (checksum && key_is_on(transport, KEY_CHECKSUM_IPV6)) {
        offloads |= LINK_CHECKSUM_IPV6;
        if (segmentation && key_is_on(transport, KEY_TSO_IPV6))
            offloads |= LINK_TSO_IPV6;
    }
    return offloads;
}

const char *features_agree(struct transport *transport, const struct link_settings *settings,
                           struct link_capabilities *caps)
{
    uint32_t mtu = settings->mtu ? settings->mtu : LINK_MTU_DEFAULT;
    const char *text = transport->calls->read_key(transport, KEY_MTU);
    if (text) {
        if (!key_parse(text, &mtu) || mtu < LINK_MTU_MIN)
            return "the peer's MTU is not a number of at least 576";
        if (settings->mtu)
            mtu = MIN(mtu, settings->mtu);
    }
    const bool gather = settings->scatter_gather && key_is_on(transport, KEY_SCATTER_GATHER);
    const size_t total = gather ? LINK_FRAME_MAX : NETIF_PAGE;
    *caps = (struct link_capabilities){
        .mtu = MIN(mtu, (uint32_t)total - NETIF_FRAME_MIN),
        .offloads = agree_offloads(transport, settings->checksum, gather && settings->segmentation),
        .dma = {.segments = gather ? NETIF_SLOTS_SENT : 1,
                .segment_size = NETIF_PAGE,
                .boundary = NETIF_PAGE,
                .total = total},
    };
    return NULL;
}
