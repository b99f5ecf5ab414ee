/*
 * A new query is never refused for others that wait. At the limit an old one fails instead: that of
 * the guest with the most, in the domain where it has the most. So names that get no answer push
 * out each other, and not a slow name elsewhere.
 */
#include "gateway/dns/upstream.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "gateway/dns/dns.h"
#include "gateway/dns/exchange.h"
#include "gateway/policy/lookup.h"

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

struct upstream {
    struct gateway *gateway;
    struct dns_transport transport;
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
    struct upstream *upstream;
    struct asker *asker;
    struct queue *queue;
    struct list_node node;
    struct list_node in_asker;
    struct list_node in_queue;
    struct sheaf_endpoint client;
};

static void free_lookup(struct lookup *lookup)
{
    struct upstream *upstream = lookup->upstream;
    dns_exchange_stop(&lookup->exchange);
    list_remove(&lookup->node);
    list_remove(&lookup->in_asker);
    list_remove(&lookup->in_queue);
    lookup->queue->count--;
    upstream->guests[lookup->asker->guest_number]->count--;
    if (--upstream->count == 0)
        gateway_disarm(upstream->gateway, &upstream->configuration_timer);
    memory_release(&upstream->gateway->runtime.memory, lookup, sizeof *lookup);
}

/* The policy learns the addresses before the guest can. `answer` is NULL for a failure. */
static size_t write_reply(const struct lookup *lookup, const struct dns_answer *answer)
{
    struct upstream *upstream = lookup->upstream;
    const struct dns_query *query = &lookup->exchange.query;
    char name[NAME_TEXT_SIZE];
    dns_name_format(&query->name, name);
    if (answer && policy_note_answer(upstream->gateway, lookup->asker->guest_number, name,
                                     upstream->addresses,
                                     dns_answer_addresses(query, answer, upstream->addresses)))
        return dns_answer_write(query, answer, upstream->reply);
    return dns_query_fail(query, DNS_SERVER_FAILURE, upstream->reply);
}

static void finish(struct dns_exchange *exchange, const struct dns_answer *answer)
{
    struct lookup *lookup = CONTAINER_OF(exchange, struct lookup, exchange);
    const size_t length = write_reply(lookup, answer);
    list_remove(&lookup->in_asker);
    lookup->asker->reply(lookup->asker, &lookup->client, lookup->upstream->reply, length);
    free_lookup(lookup);
}

/* ---- resolv.conf ---- */

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

static int read_servers(const struct gateway_settings *settings, struct servers *servers)
{
    if (settings->callbacks.copy_resolv_conf)
        return servers_read(settings->callbacks.copy_resolv_conf(settings->context), servers);
    return servers_read_host(servers);
}

/* One stat() a query notices every kind of change, at whichever link of a chain it happens. */
static void follow_configuration(struct upstream *upstream)
{
    struct stat now;
    struct servers servers;
    if (stat(RESOLVER_CONFIGURATION, &now) < 0)
        now = (struct stat){0};
    if (is_same_file(&now, &upstream->configuration))
        return;
    if (read_servers(&upstream->gateway->settings, &servers) < 0)
        return;
    upstream->configuration = now;
    if (servers_equal(&servers, &upstream->transport.servers))
        return;
    LIST_EACH (node, &upstream->lookups)
        dns_exchange_stop(&CONTAINER_OF(node, struct lookup, node)->exchange);
    upstream->transport.servers = servers;
    LIST_EACH (node, &upstream->lookups)
        dns_exchange_start(&CONTAINER_OF(node, struct lookup, node)->exchange);
}

static void check_configuration(struct timer *timer)
{
    struct upstream *upstream = CONTAINER_OF(timer, struct upstream, configuration_timer);
    gateway_arm(upstream->gateway, timer, CONFIGURATION_INTERVAL);
    follow_configuration(upstream);
}

void upstream_follow_host(struct upstream *upstream)
{
    dns_transport_check_sources(&upstream->transport);
}

/* ---- Admission ---- */

/* By the last two labels. A guest can only spoil its own queues, so the key need not be secret. */
static struct queue *find_queue(struct upstream *upstream, uint8_t guest, const char *name)
{
    static const struct hash_key fixed_key;
    if (!upstream->guests[guest]) {
        upstream->guests[guest] = calloc(1, sizeof *upstream->guests[guest]);
        if (!upstream->guests[guest])
            return NULL;
        for (size_t i = 0; i < QUEUES; i++)
            list_init(&upstream->guests[guest]->queues[i].lookups);
    }
    const char *last = strrchr(name, '.');
    const char *before = last ? memrchr(name, '.', (size_t)(last - name)) : NULL;
    const uint64_t hash = name_hash(&fixed_key, before ? before + 1 : name);
    return &upstream->guests[guest]->queues[hash % QUEUES];
}

static void evict(struct upstream *upstream, struct guest_queues *guest)
{
    for (size_t i = 0; i < GUESTS_MAX; i++) {
        if (upstream->guests[i] && upstream->guests[i]->count > guest->count)
            guest = upstream->guests[i];
    }
    const struct queue *longest = guest->queues;
    for (size_t i = 1; i < QUEUES; i++) {
        if (guest->queues[i].count > longest->count)
            longest = &guest->queues[i];
    }
    struct lookup *oldest = CONTAINER_OF(list_first(&longest->lookups), struct lookup, in_queue);
    char name[NAME_TEXT_SIZE];
    dns_name_format(&oldest->exchange.query.name, name);
    gateway_report_once(upstream->gateway,
                        "%zu DNS queries wait for an answer, so the oldest fail early, such as the "
                        "one for %.150s; check the host's resolvers",
                        upstream->count, name);
    finish(&oldest->exchange, NULL);
}

static bool start_lookup(struct upstream *upstream, struct asker *asker,
                         const struct sheaf_endpoint *client, const struct dns_query *query,
                         const char *name)
{
    struct gateway *gateway = upstream->gateway;
    follow_configuration(upstream);
    struct queue *queue = find_queue(upstream, asker->guest_number, name);
    if (queue && upstream->count == upstream->limit)
        evict(upstream, upstream->guests[asker->guest_number]);
    struct lookup *lookup =
        queue ? memory_allocate(&gateway->runtime.memory, sizeof *lookup) : NULL;
    if (!lookup) {
        gateway_report_once(gateway, "DNS queries fail for want of memory; check the limits in "
                                     "'ulimit -a'");
        return false;
    }
    *lookup = (struct lookup){
        .exchange = {.finish = finish,
                     .transport = &upstream->transport,
                     .query = *query,
                     .is_bystander = queue->count < SHORT_QUEUE},
        .upstream = upstream,
        .asker = asker,
        .queue = queue,
        .client = *client,
    };
    list_append(&upstream->lookups, &lookup->node);
    list_append(&asker->waiting, &lookup->in_asker);
    list_append(&queue->lookups, &lookup->in_queue);
    queue->count++;
    upstream->guests[asker->guest_number]->count++;
    if (upstream->count++ == 0)
        gateway_arm(gateway, &upstream->configuration_timer, CONFIGURATION_INTERVAL);
    dns_exchange_start(&lookup->exchange);
    return true;
}

void upstream_ask(struct upstream *upstream, struct asker *asker,
                  const struct sheaf_endpoint *client, const uint8_t *message, size_t length)
{
    struct dns_query query;
    char name[NAME_TEXT_SIZE];
    uint8_t reply[DNS_BARE_MAX];
    const int code = dns_query_parse(message, length, asker->is_stream, &query);
    if (code < 0)
        return;
    if (code != DNS_NO_ERROR) {
        asker->reply(asker, client, reply, dns_query_fail(&query, (enum dns_code)code, reply));
        return;
    }
    dns_name_format(&query.name, name);
    if (!policy_admit_lookup(upstream->gateway, asker->guest_number, name, client->port))
        asker->reply(asker, client, reply, dns_query_block(&query, reply));
    else if (!start_lookup(upstream, asker, client, &query, name))
        asker->reply(asker, client, reply, dns_query_fail(&query, DNS_SERVER_FAILURE, reply));
}

void upstream_dismiss(struct asker *asker)
{
    LIST_EACH (node, &asker->waiting)
        free_lookup(CONTAINER_OF(node, struct lookup, in_asker));
}

int upstream_new(struct gateway *gateway, struct upstream **upstream, struct failure *failure)
{
    /* The buffers are left untouched, so that they cost nothing until the first query. */
    struct upstream *made = malloc(sizeof *made);
    if (made)
        memset(made, 0, offsetof(struct upstream, addresses));
    if (!made || dns_transport_init(&made->transport, gateway) < 0) {
        free(made);
        return error_set(failure, -ENOMEM, "cannot start the resolver: %s", strerror(ENOMEM));
    }
    made->gateway = gateway;
    made->limit =
        MIN(gateway->runtime.memory.limit / MEMORY_SHARE / sizeof(struct lookup), LOOKUPS_MAX);
    made->configuration_timer.fire = check_configuration;
    list_init(&made->lookups);
    *upstream = made;
    return 0;
}

/* Every asker has been dismissed. */
void upstream_free(struct upstream *upstream)
{
    if (!upstream)
        return;
    for (size_t i = 0; i < GUESTS_MAX; i++)
        free(upstream->guests[i]);
    dns_transport_destroy(&upstream->transport);
    free(upstream);
}
