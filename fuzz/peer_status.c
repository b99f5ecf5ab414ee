/* Fuzzes the parser of peer status messages. What it accepts must be emitted again as it came. */
#include "wire/peer_status.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct peer_status status;
    uint8_t frame[PEER_STATUS_SIZE_MAX];
    if (!peer_status_parse(data, size, &status))
        return 0;
    const struct mac_address source = mac_load(data + MAC_SIZE);
    const size_t length = peer_status_emit(&status, &source, frame);
    if (length > size || memcmp(frame + ETHERNET_HEADER_SIZE, data + ETHERNET_HEADER_SIZE,
                                length - ETHERNET_HEADER_SIZE) != 0)
        abort();
    return 0;
}
