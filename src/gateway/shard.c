/*
 * Keeps a shard for each thread that runs guests: the gateway's own, and one for each worker.
 *
 * The TCP budget changes with each batch of frames, so a worker counts in a copy. Every millisecond
 * it adds its changes to the gateway's own shard, and takes the totals from there.
 */
#include <errno.h>
#include <stdlib.h>

#include "gateway/udp/nat.h"

static void linger_ended(struct lingers *lingers, const struct linger_label *label, size_t lost)
{
    struct gateway *gateway = CONTAINER_OF(lingers, struct shard, lingers)->gateway;
    char address[SHEAF_ADDRESS_TEXT_SIZE];
    fair_share_return(&gateway->descriptors, label->guest_number);
    if (!lost)
        return;
    gateway->has_lost_bytes = true;
    gateway_report(gateway,
                   "%s port %u did not take the last %zu bytes that were sent to it; its "
                   "connection was reset",
                   sheaf_address_format(&label->peer.address, address), label->peer.port, lost);
}

static bool init(struct shard *shard, struct gateway *gateway, struct sheaf_loop *loop)
{
    shard->gateway = gateway;
    shard->tcp_budget = shard->synced = gateway->shard.tcp_budget;
    shard->lingers = (struct lingers){.loop = loop, .ended = linger_ended};
    list_init(&shard->lingers.all);
    shard->nat_batches = nat_batches_new(loop);
    return shard->nat_batches != NULL;
}

static void sync_budget(void *state)
{
    struct shard *shard = state;
    struct gateway *gateway = shard->gateway;
    if (shard == &gateway->shard)
        return;
    loop_lock(gateway->loop);
    tcp_budget_exchange(&gateway->shard.tcp_budget, &shard->tcp_budget, &shard->synced);
    loop_unlock(gateway->loop);
    shard->synced = shard->tcp_budget;
}

static void *start_worker(void *gateway, struct sheaf_loop *loop)
{
    struct shard *shard = malloc(sizeof *shard);
    if (shard && init(shard, gateway, loop))
        return shard;
    free(shard);
    return NULL;
}

static void end_worker(void *state)
{
    struct shard *shard = state;
    sync_budget(shard);
    lingers_move(&shard->lingers, &shard->gateway->shard.lingers);
    nat_batches_free(shard->nat_batches);
    free(shard);
}

void shard_take_guest(struct work_unit *unit, void *shard)
{
    struct guest *guest = CONTAINER_OF(unit, struct guest, unit);
    nat_batches_flush(guest->shard->nat_batches);
    sync_budget(guest->shard);
    guest->shard = shard ? shard : &guest->gateway->shard;
    sync_budget(guest->shard);
}

int shards_start(struct gateway *gateway)
{
    static const struct worker_calls calls = {start_worker, end_worker, sync_budget};
    if (gateway->settings.workers)
        workers_set_calls(gateway->settings.workers, &calls, gateway);
    return init(&gateway->shard, gateway, gateway->loop) ? 0 : -ENOMEM;
}

void shards_gather(const struct gateway *gateway)
{
    if (gateway->settings.workers)
        workers_fix_count(gateway->settings.workers, 1);
}

void shards_free(struct gateway *gateway)
{
    if (gateway->settings.workers)
        workers_set_calls(gateway->settings.workers, NULL, NULL);
    nat_batches_free(gateway->shard.nat_batches);
}
