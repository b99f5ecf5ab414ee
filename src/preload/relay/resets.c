#include "preload/relay/resets.h"

#include "base/util.h"

#define RESETS_MAX 16384U

static uint64_t cookies[RESETS_MAX];
static size_t added;

void resets_add(uint64_t cookie)
{
    cookies[added++ % RESETS_MAX] = cookie;
}

/* As a rule a program asks at once, so the search begins with the latest. */
bool resets_take(uint64_t cookie)
{
    for (size_t age = 1; cookie && age <= MIN(added, RESETS_MAX); age++) {
        uint64_t *entry = &cookies[(added - age) % RESETS_MAX];
        if (*entry == cookie) {
            *entry = 0;
            return true;
        }
    }
    return false;
}
