/* The limit of a stream within one process: memcpy from one 1 MiB buffer to two others by turns. */
#include <string.h>

#include "os/clock.h"
#include "program.h"

#define BUFFER_SIZE MIB

int main(int argc, char **argv)
{
    arguments_expect(argc, "SECONDS");
    const uint64_t duration = argument_duration(argv[1]);
    const uint8_t *from = memset(map_private(BUFFER_SIZE), 0x5a, BUFFER_SIZE);
    uint8_t *to = map_private(2 * BUFFER_SIZE);
    const uint64_t start = sheaf_now();
    uint64_t count = 0;
    do
        memcpy(to + count++ % 2 * BUFFER_SIZE, from, BUFFER_SIZE);
    while (sheaf_now() - start < duration);
    report_rate("rate", count * BUFFER_SIZE * 8, sheaf_now() - start);
    if (memcmp(to, from, BUFFER_SIZE) != 0)
        fail("the copy differs from its source");
    return 0;
}
