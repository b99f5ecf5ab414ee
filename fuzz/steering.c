/* Fuzzes the choice of a queue. Whatever the frames, it must name one that exists. */
#include "gateway/steering.h"

#include <stdlib.h>

#define QUEUE_COUNT 3

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The input is one frame, and its second half another. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct network network = network_default();
    struct steering steering = {.network = &network, .queue_count = QUEUE_COUNT};
    for (size_t half = 0; half < 2; half++) {
        const size_t start = half * size / 2;
        const unsigned queue = steering_choose(&steering, data + start, size - start);
        if (queue >= QUEUE_COUNT && queue != EVERY_QUEUE)
            abort();
    }
    return 0;
}
