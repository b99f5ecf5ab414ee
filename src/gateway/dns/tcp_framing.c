#include "gateway/dns/tcp_framing.h"

#include <errno.h>

/* Reads into `part`, which holds the stream's bytes from `start` to `end`. */
static int fill(struct dns_framer *framer, uint8_t *part, size_t start, size_t end)
{
    while (framer->filled < end) {
        const ptrdiff_t result =
            framer->read(framer, part + (framer->filled - start), end - framer->filled);
        if (result <= 0)
            return (int)result;
        framer->filled += (size_t)result;
    }
    return 1;
}

int dns_framer_read(struct dns_framer *framer)
{
    const int result = fill(framer, framer->prefix, 0, DNS_LENGTH_SIZE);
    if (result <= 0)
        return result;
    const size_t length = dns_framer_length(framer);
    if (length < framer->length_min || length > framer->length_max)
        return -EBADMSG;
    if (length && !framer->message && !(framer->message = memory_allocate(framer->memory, length)))
        return -ENOMEM;
    return fill(framer, framer->message, DNS_LENGTH_SIZE, DNS_LENGTH_SIZE + length);
}

void dns_framer_clear(struct dns_framer *framer)
{
    memory_release(framer->memory, framer->message, dns_framer_length(framer));
    framer->message = NULL;
    framer->filled = 0;
}
