#include "link/read_backup.h"

bool read_backup_reserve(struct read_backup *backup, struct pool *pool)
{
    if (!backup->store)
        backup->store = pool_cluster(pool, NULL, CLUSTER_MAX);
    return backup->store != NULL;
}

void read_backup_destroy(struct read_backup *backup)
{
    if (backup->store)
        store_put(backup->store);
    *backup = (struct read_backup){0};
}

/* Copies all but the first `skipped` bytes of the spaces, and returns how many they have. */
static size_t copy(const struct read_backup *backup, const struct tcp_flow_state *target,
                   size_t skipped, bool saves)
{
    size_t start = 0;
    for (const struct dma_segment *space = target->spaces;
         space < target->spaces + target->space_count; start += space++->length) {
        for (size_t at = MAX(skipped, start); at < start + space->length;) {
            const size_t index = (target->sequence + backup->rotation + at) % CLUSTER_MAX;
            const size_t length = MIN(start + space->length - at, CLUSTER_MAX - index);
            uint8_t *theirs = space->data + (at - start);
            uint8_t *ours = backup->store->base + index;
            copy_bytes(saves ? ours : theirs, saves ? theirs : ours, length);
            at += length;
        }
    }
    return start;
}

void read_backup_save(struct read_backup *backup, struct pool *pool, const struct tcp_flow_key *key,
                      const struct tcp_flow_state *target)
{
    const uint32_t passed = target->sequence - backup->sequence;
    const bool holds_some = backup->layout == target->layout && passed < backup->length &&
                            tcp_flow_key_equal(&backup->key, key);
    const size_t held = holds_some ? backup->length - passed : 0;
    /* The copy is a fifth faster if both sides start at the same place in their cache lines. */
    if (!held)
        backup->rotation = (uint32_t)((uintptr_t)target->spaces[0].data -
                                      (uintptr_t)backup->store->base - target->sequence + 2 * KIB);
    const size_t wanted = copy(backup, target, held, true);
    backup->key = *key;
    backup->layout = target->layout;
    backup->sequence = target->sequence;
    backup->length = (uint32_t)MAX(held, wanted);
    pool->runtime->counters.events[EVENT_BYTES_BACKED_UP] += backup->length - held;
}

void read_backup_restore(const struct read_backup *backup, const struct tcp_flow_state *target,
                         size_t skipped)
{
    copy(backup, target, skipped, false);
}
