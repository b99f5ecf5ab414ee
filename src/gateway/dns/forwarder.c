/*
 * Answers the guests' DNS queries, by refusing them or by forwarding them to the host's resolvers.
 * A confined gateway must be able to stat /etc/resolv.conf at any time: it may be a chain of
 * symbolic links, be replaced, or appear only later. A new query is never refused because others
 * wait. At the limit an old one is evicted instead: the oldest of the guest with the most, in the
 * domain where it has the most. So queries for a dead domain evict each other, and not a slow query
 * for another domain.
 */
#include "gateway/dns/server.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "gateway/dns/upstream_pool.h"
#include "gateway/policy/policy.h"

#define LOOKUPS_MAX 16384
#define MEMORY_SHARE 8 /* lookups take at most this fraction of the gateway's memory */
#define QUEUES 64
#define SHORT_QUEUE 8

/* How often waiting queries look for a new resolv.conf. */
#define CONFIGURATION_INTERVAL (500 * MILLISECOND)

/* The lookups of one guest in the domains that hash alike, the oldest first. */
struct queue {
    struct list lookups;
    size_t count;
};

struct guest_queues {
    struct queue queues[QUEUES];
    size_t count;
};

struct forwarder {
    struct gateway *gateway;
    struct upstream_pool pool;
    struct list lookups;
    size_t count;
    size_t limit;
    struct guest_queues *guests[GUESTS_MAX]; /* each made at its first query */
    struct stat configuration; /* when the servers were read; zeros if it was missing */
    struct timer configuration_timer;
    struct ip_address addresses[DNS_ADDRESSES_MAX];
    uint8_t reply[DNS_MESSAGE_MAX];
};

struct lookup {
    struct dns_exchange exchange;
    struct forwarder *forwarder;
    struct dns_origin *origin;
    struct queue *queue;
    struct list_node node;
    struct list_node in_origin;
    struct list_node in_queue;
    struct sheaf_endpoint client;
};

static void free_lookup(struct lookup *lookup)
{
    struct forwarder *forwarder = lookup->forwarder;
    dns_exchange_stop(&lookup->exchange);
    list_remove(&lookup->node);
    list_remove(&lookup->in_origin);
    list_remove(&lookup->in_queue);
    lookup->queue->count--;
    forwarder->guests[lookup->origin->guest_number]->count--;
    if (--forwarder->count == 0)
        gateway_disarm(forwarder->gateway, &forwarder->configuration_timer);
    gateway_release(forwarder->gateway, lookup, sizeof *lookup);
}

static void finish(struct dns_exchange *exchange, const struct dns_answer *answer)
{
    struct lookup *lookup = CONTAINER_OF(exchange, struct lookup, exchange);
    struct forwarder *forwarder = lookup->forwarder;
    const struct dns_query *query = &exchange->query;
    char name[NAME_TEXT_SIZE];
    dns_name_format(&query->name, name);
    /* The policy learns the addresses before the guest can. */
    const bool is_noted =
        answer && policy_note_answer(forwarder->gateway, lookup->origin->guest_number, name,
                                     forwarder->addresses,
                                     dns_answer_addresses(query, answer, forwarder->addresses));
    const size_t length = is_noted ? dns_answer_write(query, answer, forwarder->reply)
                                   : dns_query_fail(query, DNS_SERVER_FAILURE, forwarder->reply);
    list_remove(&lookup->in_origin);
    lookup->origin->reply(lookup->origin, &lookup->client, forwarder->reply, length);
    free_lookup(lookup);
    loop_expect_answer(forwarder->gateway->loop); /* the client's next query or connection */
}

/* ---- resolv.conf ---- */

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

/* One stat() per query notices every kind of change, also within a chain of symbolic links. */
static void follow_configuration(struct forwarder *forwarder)
{
    struct stat now;
    struct resolv_conf servers;
    if (stat(RESOLV_CONF_PATH, &now) < 0)
        now = (struct stat){0};
    if (is_same_file(&now, &forwarder->configuration))
        return;
    const struct gateway_settings *settings = &forwarder->gateway->settings;
    int (*const copy)(void *context) = settings->callbacks.copy_resolv_conf;
    if (copy ? resolv_conf_read(copy(settings->context), &servers)
             : resolv_conf_read_host(&servers))
        return;
    forwarder->configuration = now;
    if (resolv_conf_equal(&servers, &forwarder->pool.servers))
        return;
    LIST_EACH (node, &forwarder->lookups)
        dns_exchange_stop(&CONTAINER_OF(node, struct lookup, node)->exchange);
    forwarder->pool.servers = servers;
    LIST_EACH (node, &forwarder->lookups)
        dns_exchange_start(&CONTAINER_OF(node, struct lookup, node)->exchange);
}

static void check_configuration(struct timer *timer)
{
    struct forwarder *forwarder = CONTAINER_OF(timer, struct forwarder, configuration_timer);
    gateway_arm(forwarder->gateway, timer, CONFIGURATION_INTERVAL);
    follow_configuration(forwarder);
}

void forwarder_check_sources(struct forwarder *forwarder)
{
    upstream_pool_check_sources(&forwarder->pool);
}

/* ---- Admission ---- */

/* Hashes the last two labels. A guest can spoil only its own queues, so the key is not secret. */
static struct queue *find_queue(struct forwarder *forwarder, uint8_t guest, const char *name)
{
    static const struct hash_key fixed_key;
    if (!forwarder->guests[guest]) {
        forwarder->guests[guest] = calloc(1, sizeof *forwarder->guests[guest]);
        if (!forwarder->guests[guest])
            return NULL;
        for (size_t i = 0; i < QUEUES; i++)
            list_init(&forwarder->guests[guest]->queues[i].lookups);
    }
    const char *last = strrchr(name, '.');
    const char *before = last ? memrchr(name, '.', (size_t)(last - name)) : NULL;
    const uint64_t hash = name_hash(&fixed_key, before ? before + 1 : name);
    return &forwarder->guests[guest]->queues[hash % QUEUES];
}

static void evict(struct forwarder *forwarder, struct guest_queues *guest)
{
    for (size_t i = 0; i < GUESTS_MAX; i++) {
        if (forwarder->guests[i] && forwarder->guests[i]->count > guest->count)
            guest = forwarder->guests[i];
    }
    const struct queue *longest = guest->queues;
    for (size_t i = 1; i < QUEUES; i++) {
        if (guest->queues[i].count > longest->count)
            longest = &guest->queues[i];
    }
    struct lookup *oldest = CONTAINER_OF(list_first(&longest->lookups), struct lookup, in_queue);
    char name[NAME_TEXT_SIZE];
    dns_name_format(&oldest->exchange.query.name, name);
    gateway_report_once(forwarder->gateway,
                        "%zu DNS queries are waiting for an answer, which is the limit, so the "
                        "oldest fail early, such as the one for %.150s; check the host's resolvers",
                        forwarder->count, name);
    finish(&oldest->exchange, NULL);
}

static bool start_lookup(struct forwarder *forwarder, struct dns_origin *origin,
                         const struct sheaf_endpoint *client, const struct dns_query *query,
                         const char *name)
{
    struct gateway *gateway = forwarder->gateway;
    follow_configuration(forwarder);
    struct queue *queue = find_queue(forwarder, origin->guest_number, name);
    if (queue && forwarder->count == forwarder->limit)
        evict(forwarder, forwarder->guests[origin->guest_number]);
    struct lookup *lookup = queue ? memory_allocate(&gateway->memory, sizeof *lookup) : NULL;
    if (!lookup) {
        gateway_report_exhaustion(gateway, "a DNS query", -ENOMEM);
        return false;
    }
    *lookup = (struct lookup){
        .exchange = {.finish = finish,
                     .pool = &forwarder->pool,
                     .query = *query,
                     .is_outside_flood = queue->count < SHORT_QUEUE},
        .forwarder = forwarder,
        .origin = origin,
        .queue = queue,
        .client = *client,
    };
    list_append(&forwarder->lookups, &lookup->node);
    list_append(&origin->waiting, &lookup->in_origin);
    list_append(&queue->lookups, &lookup->in_queue);
    queue->count++;
    forwarder->guests[origin->guest_number]->count++;
    if (forwarder->count++ == 0)
        gateway_arm(gateway, &forwarder->configuration_timer, CONFIGURATION_INTERVAL);
    dns_exchange_start(&lookup->exchange);
    loop_expect_answer(gateway->loop); /* of a caching resolver on the host */
    return true;
}

void forwarder_query(struct forwarder *forwarder, struct dns_origin *origin,
                     const struct sheaf_endpoint *client, const uint8_t *message, size_t length)
{
    struct dns_query query;
    char name[NAME_TEXT_SIZE];
    uint8_t reply[DNS_QUESTION_MESSAGE_MAX];
    const int code = dns_query_parse(message, length, origin->is_stream, &query);
    if (code < 0)
        return;
    if (code != DNS_NO_ERROR) {
        origin->reply(origin, client, reply, dns_query_fail(&query, (enum dns_code)code, reply));
        return;
    }
    dns_name_format(&query.name, name);
    if (!policy_admit_lookup(forwarder->gateway, origin->guest_number, name, client->port))
        origin->reply(origin, client, reply, dns_query_block(&query, reply));
    else if (!start_lookup(forwarder, origin, client, &query, name))
        origin->reply(origin, client, reply, dns_query_fail(&query, DNS_SERVER_FAILURE, reply));
}

void forwarder_cancel(struct dns_origin *origin)
{
    LIST_EACH (node, &origin->waiting)
        free_lookup(CONTAINER_OF(node, struct lookup, in_origin));
}

int forwarder_start(struct gateway *gateway)
{
    /* The buffers are left untouched, so that they cost nothing until the first query. */
    struct forwarder *made = gateway->forwarder = malloc(sizeof *made);
    if (!made)
        return -ENOMEM;
    memset(made, 0, offsetof(struct forwarder, addresses));
    made->gateway = gateway;
    made->limit = MIN(gateway->memory.limit / MEMORY_SHARE / sizeof(struct lookup), LOOKUPS_MAX);
    made->configuration_timer.fire = check_configuration;
    list_init(&made->lookups);
    return upstream_pool_init(&made->pool, gateway);
}

void forwarder_free(struct forwarder *forwarder)
{
    if (!forwarder)
        return;
    for (size_t i = 0; i < GUESTS_MAX; i++)
        free(forwarder->guests[i]);
    table_destroy(&forwarder->pool.requests);
    free(forwarder);
}
