#include "support/fake_device.h"

struct packet *fake_device_read(struct direct_rx *direct_rx, const uint8_t *frame, size_t length)
{
    struct dma_segment pieces[DIRECT_RX_SEGMENTS_MAX];
    const size_t count = direct_rx_prepare(direct_rx, pieces);
    size_t done = 0;
    for (size_t i = 0; i < count && done < length; i++) {
        const size_t size = MIN(pieces[i].length, length - done);
        memcpy(pieces[i].data, frame + done, size);
        done += size;
    }
    return direct_rx_complete(direct_rx, done);
}
