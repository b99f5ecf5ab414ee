#include "forward/fib.h"

#include <errno.h>

#include "base/util.h"
#include "net/internal.h"

#define RECENT_HOPS 4096
#define HOP_PROBES 8

/* ---- Looking up ---- */

static inline uint32_t descend(const uint32_t *node, unsigned byte)
{
    const unsigned word = byte / FIB_WORD_BITS;
    const uint32_t up_to_here = node[word] << (FIB_WORD_BITS - 1 - byte % FIB_WORD_BITS);
    const uint8_t *runs_before = (const uint8_t *)(node + FIB_COUNTS_AT);
    return node[FIB_RUNS_AT + runs_before[word] + count_bits(up_to_here) - 1];
}

static inline uint32_t descend_small(const uint32_t *node, unsigned byte)
{
    const uint8_t *lasts = (const uint8_t *)node;
    size_t run = (size_t)(lasts[7] < byte) * 8;
    run += (size_t)(lasts[run + 3] < byte) * 4;
    run += (size_t)(lasts[run + 1] < byte) * 2;
    run += lasts[run] < byte;
    return *(lasts - 1 - run);
}

/* Unfinished lookups, by the kind of node that they have reached. A small node has only results. */
struct open_queries {
    struct fib_query **small;
    struct fib_query **large;
};

static inline const uint32_t *node_of(const uint32_t *words, uint32_t entry)
{
    return words + entry % FIB_SMALL;
}

/* No branch depends on an entry, since the processor could neither predict it nor run ahead. */
static inline void advance(const uint32_t *words, struct open_queries *open,
                           struct fib_query *query, uint32_t entry)
{
    PREFETCH(node_of(words, entry));
    query->result = entry;
    *open->small = *open->large = query;
    open->small += entry >= (FIB_NODE | FIB_SMALL);
    open->large += entry / FIB_SMALL == FIB_NODE / FIB_SMALL;
}

void fib_lookup_finish(const struct fib *fib, struct fib_query *queries, size_t count)
{
    const uint32_t *words = fib->words;
    struct fib_query *small[FIB_QUERIES_MAX + 1];
    struct fib_query *large[FIB_QUERIES_MAX + 1];
    struct open_queries open = {small, large};
    if (!words) {
        for (size_t i = 0; i < count; i++)
            queries[i].result = FIB_SLOW_PATH;
        return;
    }
    for (size_t i = 0; i < count; i++)
        advance(words, &open, &queries[i], words[queries[i].result]);
    for (size_t byte = FIB_TOP_BITS / 8; open.small != small || open.large != large; byte++) {
        const struct open_queries end = open;
        for (struct fib_query **at = large; at < end.large; at++)
            PREFETCH(node_of(words, (*at)->result) + FIB_RUNS_AT + 8);
        for (struct fib_query **at = small; at < end.small; at++)
            (*at)->result = descend_small(node_of(words, (*at)->result), (*at)->address[byte]);
        open = (struct open_queries){small, large};
        for (struct fib_query **at = large; at < end.large; at++)
            advance(words, &open, *at,
                    descend(node_of(words, (*at)->result), (*at)->address[byte]));
    }
}

/* ---- Compiling ---- */

struct prefix {
    uint8_t bytes[IP_BITS / 8]; /* as in a header */
    uint32_t result;
    uint8_t length;
    struct prefix *next; /* in the list of longer prefixes under one entry */

    /* The first prefix of such a list describes the node that must still be made for them. */
    uint8_t node_depth;
    uint32_t node_entry; /* the word that will point to it, and holds the inherited result */
    struct prefix *next_node;
};

/* An entry of the array or node that is being built. */
struct slot {
    struct prefix *longer;
    uint32_t result;
    uint8_t length; /* of the prefix that gave the result */
    bool is_own;    /* the result is not inherited */
};

struct compiler {
    struct fib *fib;
    struct memory *memory;
    size_t word_count;
    uint32_t hop_count;
    uint32_t recent_hops[RECENT_HOPS];
    struct prefix *families[2];
    struct prefix *nodes_to_make;
    struct slot slots[FIB_TOP_SIZE];
    size_t prefix_count;
    struct prefix prefixes[];
};

static void add_prefix(struct compiler *compiler, const struct ip_address *address, unsigned length,
                       uint32_t result)
{
    const unsigned skipped = ip_family_bits(address);
    struct prefix **family = &compiler->families[!ip_is_v4(address)];
    struct prefix *prefix = &compiler->prefixes[compiler->prefix_count++];
    memcpy(prefix->bytes, address->bytes + skipped / 8, (IP_BITS - skipped) / 8);
    prefix->length = (uint8_t)(length - skipped);
    prefix->result = result;
    prefix->next = *family;
    *family = prefix;
}

static bool have_same_next_hop(const struct route *a, const struct route *b)
{
    return a->interface == b->interface && ip_equal(&a->key.gateway, &b->key.gateway);
}

/* Routes with the same next hop share a result, so that few hops have to stay in the cache. */
static uint32_t result_for(struct compiler *compiler, const struct route *route)
{
    const struct interface *interface = route->interface;
    const uint64_t hash =
        net_hash(interface->net, NET_HASH_ROUTE, &route->key.gateway, interface->index);
    uint32_t *recent = NULL;
    for (size_t probe = 0; probe < HOP_PROBES; probe++) {
        recent = &compiler->recent_hops[(hash + probe) % RECENT_HOPS];
        if (!*recent)
            break;
        if (have_same_next_hop(compiler->fib->hops[*recent], route))
            return *recent;
    }
    *recent = compiler->hop_count++;
    compiler->fib->hops[*recent] = route;
    return *recent;
}

static void collect_prefixes(struct compiler *compiler, const struct net *net)
{
    for (struct table_node *entry = NULL; (entry = table_walk(&net->routes.table, entry));) {
        const struct route *route = CONTAINER_OF(entry, struct route, entry);
        add_prefix(compiler, &route->key.prefix, route->key.length, result_for(compiler, route));
    }
    for (struct table_node *entry = NULL; (entry = table_walk(&net->locals, entry));) {
        const struct local_address *local = CONTAINER_OF(entry, struct local_address, entry);
        if (!ip_is_link_local(&local->address))
            add_prefix(compiler, &local->address, IP_BITS, FIB_SLOW_PATH);
        if (ip_is_v4(&local->address)) {
            struct ip_address broadcast = local->address;
            store32(broadcast.bytes + IPV4_MAPPED_OFFSET, local->broadcast);
            add_prefix(compiler, &broadcast, IP_BITS, FIB_SLOW_PATH);
        }
    }
}

static void apply_prefix(struct slot *slot, const struct prefix *prefix)
{
    if (slot->is_own && slot->length > prefix->length)
        return;
    slot->result = slot->is_own && slot->length == prefix->length ? FIB_SLOW_PATH : prefix->result;
    slot->length = prefix->length;
    slot->is_own = true;
}

/* Fills a slot for each value of the bits from `depth` to `end`. */
static void fill_slots(struct slot *slots, struct prefix *prefix, unsigned depth, unsigned end,
                       uint32_t inherited)
{
    for (size_t i = 0; i < (size_t)1 << (end - depth); i++)
        slots[i] = (struct slot){.result = inherited};
    for (struct prefix *next = NULL; prefix; prefix = next) {
        struct slot *first = &slots[depth ? prefix->bytes[depth / 8] : load16(prefix->bytes)];
        next = prefix->next;
        if (prefix->length > end) {
            prefix->next = first->longer;
            first->longer = prefix;
            continue;
        }
        for (size_t i = 0; i < (size_t)1 << (end - prefix->length); i++)
            apply_prefix(first + i, prefix);
    }
}

static void append_entry(struct compiler *compiler, const struct slot *slot, unsigned end)
{
    if (slot->longer) {
        slot->longer->node_depth = (uint8_t)end;
        slot->longer->node_entry = (uint32_t)compiler->word_count;
        slot->longer->next_node = compiler->nodes_to_make;
        compiler->nodes_to_make = slot->longer;
    }
    compiler->fib->words[compiler->word_count++] = slot->result;
}

static bool reserve(struct compiler *compiler, size_t count)
{
    struct fib *fib = compiler->fib;
    if (compiler->word_count + count <= fib->word_capacity)
        return true;
    const size_t capacity = (compiler->word_count + count) / 2 * 3;
    uint32_t *words = memory_allocate(compiler->memory, capacity * sizeof *words);
    if (!words)
        return false;
    if (fib->words)
        memcpy(words, fib->words, compiler->word_count * sizeof *words);
    memory_release(compiler->memory, fib->words, fib->word_capacity * sizeof *words);
    fib->words = words;
    fib->word_capacity = capacity;
    return true;
}

/* Returns the entry that points to the node, or 0 if the slots need a large one. */
static uint32_t make_small_node(struct compiler *compiler)
{
    const struct slot *slots = compiler->slots;
    uint8_t node[2 * FIB_SMALL_RUNS];
    size_t run = 0;
    memset(node, UINT8_MAX, sizeof node);
    for (size_t i = 0; i < FIB_NODE_SIZE; i++) {
        run += i > 0 && slots[i].result != slots[i - 1].result;
        if (run == FIB_SMALL_RUNS || slots[i].longer || slots[i].result > UINT8_MAX)
            return 0;
        node[FIB_SMALL_RUNS + run] = (uint8_t)i;
        node[FIB_SMALL_RUNS - 1 - run] = (uint8_t)slots[i].result;
    }
    /* Aligned, it lies in one cache line. */
    const size_t half = run < FIB_SMALL_RUNS / 2 ? FIB_SMALL_RUNS / 2 : FIB_SMALL_RUNS;
    const size_t words = 2 * half / sizeof(uint32_t);
    const size_t at = compiler->word_count + (0 - compiler->word_count) % words;
    memcpy(compiler->fib->words + at, node + FIB_SMALL_RUNS - half, 2 * half);
    compiler->word_count = at + words;
    return FIB_NODE | FIB_SMALL | (uint32_t)(at + words / 2);
}

/* For slots that end at bit `end`. Returns the entry that points to the node. */
static uint32_t make_large_node(struct compiler *compiler, unsigned end)
{
    const struct slot *slots = compiler->slots;
    const uint32_t entry = FIB_NODE | (uint32_t)compiler->word_count;
    uint32_t *node = &compiler->fib->words[compiler->word_count];
    uint8_t *runs_before = (uint8_t *)(node + FIB_COUNTS_AT);
    compiler->word_count += FIB_RUNS_AT;
    for (unsigned i = 0, runs = 0; i < FIB_NODE_SIZE; i++) {
        if (i % FIB_WORD_BITS == 0)
            runs_before[i / FIB_WORD_BITS] = (uint8_t)runs;
        if (i > 0 && !slots[i].longer && !slots[i - 1].longer &&
            slots[i].result == slots[i - 1].result)
            continue;
        node[i / FIB_WORD_BITS] |= 1U << i % FIB_WORD_BITS;
        append_entry(compiler, &slots[i], end);
        runs++;
    }
    return entry;
}

static void make_next_node(struct compiler *compiler)
{
    struct prefix *first = compiler->nodes_to_make;
    const unsigned end = first->node_depth + 8U;
    uint32_t *entry = &compiler->fib->words[first->node_entry];
    compiler->nodes_to_make = first->next_node;
    fill_slots(compiler->slots, first, first->node_depth, end, *entry);
    const uint32_t small = make_small_node(compiler);
    *entry = small ? small : make_large_node(compiler, end);
}

static bool build(struct compiler *compiler, const struct net *net)
{
    struct fib *fib = compiler->fib;
    fib->hop_capacity = FIB_FIRST_HOP + net->routes.table.count;
    fib->hops = memory_allocate(compiler->memory, fib->hop_capacity * sizeof(struct route *));
    if (!fib->hops || !reserve(compiler, 2 * FIB_TOP_SIZE))
        return false;
    collect_prefixes(compiler, net);
    for (size_t family = 0; family < ARRAY_LENGTH(compiler->families); family++) {
        fill_slots(compiler->slots, compiler->families[family], 0, FIB_TOP_BITS, FIB_NO_ROUTE);
        for (size_t i = 0; i < FIB_TOP_SIZE; i++)
            append_entry(compiler, &compiler->slots[i], FIB_TOP_BITS);
    }
    while (compiler->nodes_to_make) {
        if (!reserve(compiler, FIB_RUNS_AT + FIB_NODE_SIZE))
            return false;
        make_next_node(compiler);
    }
    return true;
}

int fib_compile(struct fib *fib, struct net *net)
{
    struct memory *memory = &net->runtime->memory;
    const size_t prefixes = net->routes.table.count + 2 * net->locals.count;
    const size_t size = sizeof(struct compiler) + prefixes * sizeof(struct prefix);
    fib_clear(fib, memory);
    struct compiler *compiler = memory_allocate(memory, size);
    if (compiler) {
        compiler->fib = fib;
        compiler->memory = memory;
        compiler->hop_count = FIB_FIRST_HOP;
        if (!build(compiler, net))
            fib_clear(fib, memory);
    }
    memory_release(memory, compiler, size);
    fib->version = net->routes.version;
    return fib->words ? 0 : -ENOMEM;
}

void fib_clear(struct fib *fib, struct memory *memory)
{
    memory_release(memory, fib->words, fib->word_capacity * sizeof *fib->words);
    memory_release(memory, fib->hops, fib->hop_capacity * sizeof(struct route *));
    *fib = (struct fib){0};
}
