#include "base/versioned.h"

#include <errno.h>
#include <stdint.h>
#include <string.h>

#include "base/util.h"

static size_t size_of(const void *versioned)
{
    size_t size = 0;
    if (versioned)
        memcpy(&size, versioned, sizeof size);
    return size;
}

bool is_all_zeros(const void *bytes, size_t size)
{
    uint8_t seen = 0;
    for (size_t i = 0; i < size; i++)
        seen |= ((const uint8_t *)bytes)[i];
    return seen == 0;
}

int versioned_read(void *ours, size_t size, size_t least, const void *theirs)
{
    const size_t their_size = size_of(theirs);
    if (their_size < MAX(least, sizeof their_size))
        return -EINVAL;
    if (their_size > size && !is_all_zeros((const uint8_t *)theirs + size, their_size - size))
        return -E2BIG;
    memset(ours, 0, size);
    memcpy(ours, theirs, MIN(size, their_size));
    memcpy(ours, &size, sizeof size);
    return 0;
}

int versioned_write(void *theirs, size_t least, const void *ours, size_t size)
{
    const size_t their_size = size_of(theirs);
    if (their_size < MAX(least, sizeof their_size))
        return -EINVAL;
    memset(theirs, 0, their_size);
    memcpy(theirs, ours, MIN(size, their_size));
    memcpy(theirs, &their_size, sizeof their_size);
    return 0;
}
