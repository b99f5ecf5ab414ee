#include "base/runtime.h"

#include <string.h>

static void trim(struct timer *timer)
{
    struct runtime *runtime = CONTAINER_OF(timer, struct runtime, trim);
    memory_trim(&runtime->memory);
    runtime_schedule_trim(runtime);
}

void runtime_init(struct runtime *runtime, const struct allocator *allocator, size_t memory_limit,
                  bool caching, const uint8_t entropy[RUNTIME_ENTROPY_SIZE], uint64_t now)
{
    memset(runtime, 0, sizeof *runtime);
    runtime->now = now;
    runtime->checksum = checksum_select();
    memory_init(&runtime->memory, allocator, memory_limit, caching);
    runtime->trim.fire = trim;
    timer_wheel_init(&runtime->timers, now);

    /* Every key depends on all of the entropy, in case only a part of it varies. */
    struct hash_key seed;
    uint64_t message[3];
    memcpy(seed.words, entropy, sizeof seed.words);
    memcpy(message, entropy + sizeof seed.words, RUNTIME_ENTROPY_SIZE - sizeof seed.words);
    for (size_t i = 0; i < 4; i++) {
        struct hash_key *key = i < 2 ? &runtime->secret : &runtime->random_key;
        message[2] = i;
        key->words[i % 2] = hash_words(&seed, message, 3);
    }
}

uint64_t runtime_random(struct runtime *runtime)
{
    runtime->random_count++;
    return hash_words(&runtime->random_key, &runtime->random_count, 1);
}
