#include "preload/shared/sent_cache.h"

#include <stdatomic.h>

#include "base/siphash.h"
#include "base/util.h"
#include "os/clock.h"
#include "preload/fd/holders.h"

#define ENTRIES 256
#define LIFETIME_SHIFT 23
#define SENDS_MIN 32 /* since the latest change; a program that sends fewer gets every answer */

/* Each is the high bits of a key, and the greatest length. */
static _Atomic uint64_t entries[ENTRIES];
static _Atomic uint64_t changes;
static _Atomic uint64_t sends;

static _Atomic uint64_t *entry_for(uint64_t key)
{
    return &entries[(key >> 16) % ENTRIES];
}

uint64_t sent_cache_key(int fd, const struct envelope *envelope)
{
    struct {
        uint64_t cookie, changes, period, name_length;
        union inet_name name;
        uint8_t control[CONTROL_MAX];
    } identity;
    memset(&identity, 0, sizeof identity);
    identity.cookie = kernel_cookie(fd);
    identity.changes = changes;
    identity.period = sheaf_now() >> LIFETIME_SHIFT;
    identity.name_length = envelope->name_length;
    memcpy(&identity.name, &envelope->name, sizeof identity.name);
    /* The port has the same place in both families, and only 0 is an error. */
    identity.name.v4.sin_port = identity.name.v4.sin_port != 0;
    memcpy(identity.control, envelope->control, envelope->control_length);
    uint64_t words[sizeof identity / sizeof(uint64_t)];
    memcpy(words, &identity, sizeof words);
    const size_t count = ARRAY_LENGTH(words) - (CONTROL_MAX - envelope->control_length) / 8;
    return hash_words(&(struct hash_key){{0}}, words, count) & ~(uint64_t)UINT16_MAX;
}

bool sent_cache_covers(uint64_t key, size_t length)
{
    const uint64_t entry = *entry_for(key);
    return entry >> 16 == key >> 16 && length <= (uint16_t)entry;
}

void sent_cache_add(uint64_t key, size_t length)
{
    if (++sends > SENDS_MIN && length <= UINT16_MAX)
        *entry_for(key) = key | length;
}

void sent_cache_clear(void)
{
    changes++;
    sends = 0;
}
