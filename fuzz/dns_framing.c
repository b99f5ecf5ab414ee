/*
 * Fuzzes the length framing of DNS over TCP. The first byte of the input chooses the limits, the
 * second how the stream is split into reads, and the rest is the stream. However it is split, the
 * framer must find the same messages as a plain walk over the bytes, and leak nothing.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "gateway/dns/message.h"
#include "os/heap.h"

struct stream {
    struct dns_framer framer;
    const uint8_t *bytes;
    size_t left;
    uint8_t random;
};

static void require(bool condition)
{
    if (!condition)
        abort();
}

static ptrdiff_t read_some(struct dns_framer *framer, uint8_t *bytes, size_t length)
{
    struct stream *stream = CONTAINER_OF(framer, struct stream, framer);
    require(length > 0);
    stream->random = (uint8_t)(stream->random * 5 + 1);
    if (stream->random % 4 == 0)
        return -EAGAIN;
    length = MIN(MIN(length, stream->left), stream->random % 4 == 1 ? 1U : stream->random);
    memcpy(bytes, stream->bytes, length);
    stream->bytes += length;
    stream->left -= length;
    return (ptrdiff_t)length;
}

static int expected_result(const struct stream *stream)
{
    if (stream->left < DNS_LENGTH_SIZE)
        return 0;
    const size_t length = load16(stream->bytes);
    if (length < stream->framer.length_min || length > stream->framer.length_max)
        return -EBADMSG;
    if (length > stream->framer.memory->limit)
        return -ENOMEM;
    return DNS_LENGTH_SIZE + length <= stream->left;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct allocator heap = malloc_allocator();
    struct memory memory;
    if (size < 2)
        return 0;
    memory_init(&memory, &heap, data[0] & 2 ? 100 : DNS_MESSAGE_MAX, false);
    struct stream stream = {
        .framer = {.read = read_some,
                   .memory = &memory,
                   .length_min = data[0] & 1 ? DNS_HEADER_SIZE : 0,
                   .length_max = data[0] & 1 ? DNS_MESSAGE_MAX : DNS_QUERY_MAX},
        .bytes = data + 2,
        .left = size - 2,
        .random = data[1],
    };
    for (int result = 1; result == 1; dns_framer_clear(&stream.framer)) {
        const uint8_t *start = stream.bytes;
        const int expected = expected_result(&stream);
        while ((result = dns_framer_read(&stream.framer)) == -EAGAIN)
            continue;
        require(result == expected);
        const size_t length = dns_framer_length(&stream.framer);
        require(result != 1 || stream.bytes == start + DNS_LENGTH_SIZE + length);
        require(result != 1 || !length ||
                memcmp(stream.framer.message, start + DNS_LENGTH_SIZE, length) == 0);
    }
    require(memory.used == 0);
    return 0;
}
