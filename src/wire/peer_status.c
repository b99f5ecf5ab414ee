/* After the Ethernet header come the kind, the count, and that many addresses of 16 bytes. */
#include "wire/peer_status.h"

#define KIND_OFFSET ETHERNET_HEADER_SIZE
#define COUNT_OFFSET (KIND_OFFSET + 1)

static const struct mac_address nearest_bridge = {{0x01, 0x80, 0xc2, 0x00, 0x00, 0x0e}};

bool peer_status_parse(const uint8_t *frame, size_t length, struct peer_status *status)
{
    if (length < PEER_STATUS_HEADER_SIZE || memcmp(frame, nearest_bridge.bytes, MAC_SIZE) != 0)
        return false;
    const uint8_t kind = frame[KIND_OFFSET];
    const size_t count = frame[COUNT_OFFSET];
    const size_t size = count * sizeof status->addresses[0];
    if (kind < PEER_STATUS_PAUSED || kind > PEER_STATUS_GONE || count > PEER_STATUS_ADDRESSES_MAX ||
        size > length - PEER_STATUS_HEADER_SIZE)
        return false;
    status->kind = (enum peer_status_kind)kind;
    status->count = count;
    memcpy(status->addresses, frame + PEER_STATUS_HEADER_SIZE, size);
    return true;
}

size_t peer_status_emit(const struct peer_status *status, const struct mac_address *source,
                        uint8_t frame[PEER_STATUS_SIZE_MAX])
{
    const size_t size = status->count * sizeof status->addresses[0];
    ethernet_set_destination(frame, &nearest_bridge);
    ethernet_emit(frame, source, ETHERNET_EXPERIMENTAL);
    frame[KIND_OFFSET] = (uint8_t)status->kind;
    frame[COUNT_OFFSET] = (uint8_t)status->count;
    memcpy(frame + PEER_STATUS_HEADER_SIZE, status->addresses, size);
    return PEER_STATUS_HEADER_SIZE + size;
}
