/* Lends a link to another thread, with all that it holds of its pool, and takes it back. */
#include "link/internal.h"

/* A frame that was flooded or segmented shares its bytes with others, perhaps of another link. */
static bool unshare_backlog(struct link_queue *link)
{
    for (struct packet *packet = link->backlog.head; packet; packet = packet->next) {
        if (!chain_is_private(&packet->chain, link->region) &&
            !chain_defragment(link->pool, &packet->chain, NULL, COPY_KEEP))
            return false;
    }
    return true;
}

static void change_pool(struct link_queue *link, struct pool *pool)
{
    for (struct packet *packet = link->backlog.head; packet; packet = packet->next)
        chain_change_pool(&packet->chain, pool);
    link->pool = pool;
}

bool link_lend(struct link_queue *link, struct pool *pool)
{
    if (!link_is_lendable(link) || !link->device->up || link->peer_paused ||
        link->rx_budget.borrowed > 0 || !unshare_backlog(link) ||
        !link->device->driver->change_pool(link, pool))
        return false;
    change_pool(link, pool);
    link->is_lent = true;
    return true;
}

void link_take_back(struct link_queue *link, struct pool *pool)
{
    (void)link->device->driver->change_pool(link, pool);
    change_pool(link, pool);
    link->is_lent = false;
}
