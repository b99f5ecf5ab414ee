/* Chains and DMA maps against flat arrays, under seeded random operations and failing memory. */
#include <errno.h>

#include "buf/copy_out.h"
#include "buf/dma.h"
#include "fixture.h"

#define SUBJECTS 3
#define LENGTH_MAX (160 * KIB)
#define SEGMENTS_MAX 24

struct subject {
    struct chain chain;
    size_t length;
    uint8_t bytes[LENGTH_MAX];
};

struct model {
    struct fixture fixture;
    struct pool *pool;
    struct subject subjects[SUBJECTS];
    struct subject *one; /* what this step works on */
    struct subject *other;
    uint64_t copies; /* the bytes that should have been counted */
};

static size_t up_to(struct model *model, size_t limit)
{
    return prng_below(&model->fixture.prng, limit + 1);
}

/* Small and large sizes are equally likely. */
static size_t some_size(struct model *model, size_t limit)
{
    const size_t scale = (size_t)2 << up_to(model, 16);
    return up_to(model, MIN(scale, limit));
}

/* Often the end of a buffer, where the special cases are. */
static size_t some_offset(struct model *model)
{
    size_t offset = 0;
    if (up_to(model, 1))
        return up_to(model, model->one->length);
    for (const struct buf *buf = model->one->chain.head; buf && up_to(model, 3); buf = buf->next)
        offset += buf->length;
    return offset;
}

static const uint8_t *some_bytes(struct model *model)
{
    return model->fixture.noise + up_to(model, NOISE_SIZE - LENGTH_MAX);
}

static struct region *some_place(struct model *model)
{
    return up_to(model, 1) ? model->fixture.region : NULL;
}

static void add(struct subject *subject, const uint8_t *bytes, size_t length)
{
    memcpy(subject->bytes + subject->length, bytes, length);
    subject->length += length;
}

/* Each operation returns false if it failed, which only a lack of memory excuses. */

static bool try_write(struct model *model)
{
    const size_t length = some_size(model, LENGTH_MAX - model->one->length);
    const uint8_t *bytes = some_bytes(model);
    const size_t taken =
        chain_write(model->pool, &model->one->chain, some_place(model), COPY_SEND, bytes, length);
    add(model->one, bytes, taken);
    model->copies += taken;
    return taken == length;
}

static bool try_attach(struct model *model)
{
    const enum store_kind kind = (enum store_kind)(STORE_CALLER + up_to(model, 2));
    const size_t length = some_size(model, LENGTH_MAX - model->one->length);
    const uint8_t *bytes = some_bytes(model);
    if (!external_memory_attach(&model->fixture.external, model->pool, &model->one->chain, kind,
                                bytes, length))
        return false;
    add(model->one, bytes, length);
    return true;
}

static bool try_share(struct model *model)
{
    const size_t offset = some_offset(model);
    const size_t left = model->one->length - offset;
    const size_t wanted = up_to(model, 1) ? left : left / 2;
    const size_t length = MIN(wanted, LENGTH_MAX - model->other->length);
    struct cursor cursor = chain_start(&model->one->chain);
    cursor_advance(&cursor, offset);
    const bool shared = chain_share(model->pool, &model->other->chain, &cursor, length);
    const size_t moved = shared ? length : 0;
    add(model->other, model->one->bytes + offset, moved);
    if (moved < left) {
        assert_true(cursor.at < cursor.buf->data + cursor.buf->length);
        assert_int_equal(*cursor.at, model->one->bytes[offset + moved]);
    }
    return shared;
}

static bool try_split(struct model *model)
{
    const size_t offset = some_offset(model);
    chain_clear(model->pool, &model->other->chain);
    model->other->length = 0;
    if (!split_chain(model->pool, &model->one->chain, offset, &model->other->chain))
        return false;
    add(model->other, model->one->bytes + offset, model->one->length - offset);
    model->one->length = offset;
    return true;
}

static bool try_join(struct model *model)
{
    if (model->one->length + model->other->length <= LENGTH_MAX) {
        chain_join(&model->one->chain, &model->other->chain);
        add(model->one, model->other->bytes, model->other->length);
        model->other->length = 0;
    }
    return true;
}

static bool try_trim(struct model *model)
{
    struct subject *one = model->one;
    const size_t offset = some_offset(model);
    if (up_to(model, 1)) {
        chain_truncate(model->pool, &one->chain, offset);
        one->length = offset;
    } else {
        chain_trim_front(model->pool, &one->chain, offset);
        one->length -= offset;
        memmove(one->bytes, one->bytes + offset, one->length);
    }
    return true;
}

/* Judged by looking at every chain, not by the reference count. */
static bool is_sole_view_of_pool_storage(const struct model *model, const struct buf *view)
{
    size_t views = 0;
    for (size_t i = 0; i < SUBJECTS; i++) {
        for (const struct buf *buf = model->subjects[i].chain.head; buf; buf = buf->next)
            views += buf->store == view->store;
    }
    return views == 1 && (view->store->kind == STORE_INLINE || view->store->kind == STORE_CLUSTER);
}

static bool try_prepend(struct model *model)
{
    struct subject *one = model->one;
    const size_t length = 1 + some_size(model, INLINE_SIZE - 1);
    const struct buf *head = one->chain.head;
    if (one->length + length > LENGTH_MAX)
        return true;
    const bool has_headroom = head && is_sole_view_of_pool_storage(model, head) &&
                              head->data >= head->store->base + length;
    uint8_t *header = chain_prepend(model->pool, &one->chain, length);
    assert_int_equal(header && one->chain.head == head, has_headroom);
    if (!header)
        return false;
    memmove(one->bytes + length, one->bytes, one->length);
    memcpy(one->bytes, some_bytes(model), length);
    memcpy(header, one->bytes, length);
    one->length += length;
    return true;
}

static bool try_pull_up(struct model *model)
{
    struct subject *one = model->one;
    const size_t length = 1 + up_to(model, INLINE_SIZE - 1);
    uint8_t *header = chain_pull_up(model->pool, &one->chain, length);
    if (!header)
        return length > one->length;
    assert_true(is_sole_view_of_pool_storage(model, one->chain.head));
    assert_memory_equal(header, one->bytes, length);
    memcpy(one->bytes, some_bytes(model), length);
    memcpy(header, one->bytes, length);
    return true;
}

static size_t borrowed_bytes(const struct chain *chain)
{
    size_t bytes = 0;
    for (const struct buf *buf = chain->head; buf; buf = buf->next)
        bytes += store_is_borrowed(buf->store) ? buf->length : 0;
    return bytes;
}

static bool try_keep(struct model *model)
{
    struct chain *chain = &model->one->chain;
    const size_t borrowed = borrowed_bytes(chain);
    const uint64_t before = model->fixture.copied[COPY_KEEP];
    const bool kept = chain_copy_out(model->pool, chain);
    const uint64_t copied = model->fixture.copied[COPY_KEEP] - before;
    assert_int_equal(kept, borrowed_bytes(chain) == 0);
    assert_in_range(copied, borrowed - borrowed_bytes(chain), chain->length);
    model->copies += copied;
    return kept;
}

static bool try_defragment(struct model *model)
{
    struct chain *chain = &model->one->chain;
    struct region *region = some_place(model);
    if (!chain_defragment(model->pool, chain, region, COPY_BOUNCE))
        return false;
    model->copies += chain->length;
    assert_int_equal(count_buffers(chain), (chain->length + CLUSTER_MAX - 1) / CLUSTER_MAX);
    for (const struct buf *buf = chain->head; buf; buf = buf->next) {
        assert_ptr_equal(buf->data, buf->store->base);
        assert_int_equal(region_holds(&model->fixture, buf->data), region != NULL);
    }
    return true;
}

static bool try_reading(struct model *model)
{
    static uint8_t out[LENGTH_MAX + 1];
    const struct subject *one = model->one;
    const size_t offset = some_offset(model);
    const size_t left = one->length - offset;
    const size_t length = some_size(model, left);
    assert_false(chain_peek(&one->chain, offset, out, left + 1));
    assert_true(chain_peek(&one->chain, offset, out, length));
    assert_int_equal(memcmp(out, one->bytes + offset, length), 0);
    chain_read(model->pool, &one->chain, COPY_RECEIVE, out, offset);
    assert_int_equal(memcmp(out, one->bytes, offset), 0);
    model->copies += offset;
    assert_int_equal(chain_checksum(model->pool, &one->chain, offset),
                     checksum_scalar(one->bytes + offset, left));
    return true;
}

/* Maps a byte at a time, and returns how many bytes fit. */
static size_t map_bytes(const struct dma_limits *limits, const struct chain *chain, size_t offset,
                        struct dma_segment *segments, size_t *count)
{
    struct dma_segment *last = NULL;
    size_t mapped = 0;
    *count = 0;
    for (const struct buf *buf = chain->head; buf; buf = buf->next) {
        const size_t skipped = MIN(offset, buf->length);
        offset -= skipped;
        for (uint8_t *at = buf->data + skipped; at < buf->data + buf->length; at++, mapped++) {
            if (!last || at != last->data + last->length || last->length == limits->segment_size ||
                (limits->boundary && (uintptr_t)at % limits->boundary == 0)) {
                if (*count == limits->segments)
                    return mapped;
                last = &segments[(*count)++];
                *last = (struct dma_segment){at, 0};
            }
            last->length++;
        }
    }
    return mapped;
}

static bool try_mapping(struct model *model)
{
    const struct chain *chain = &model->one->chain;
    struct dma_limits limits = {.total = 64 * KIB};
    struct dma_segment expected[SEGMENTS_MAX];
    struct dma_segment segments[SEGMENTS_MAX];
    size_t count;
    limits.segments = 1 + up_to(model, SEGMENTS_MAX - 1);
    limits.segment_size = 1 + some_size(model, SIZE_MAX);
    limits.boundary = up_to(model, 1) ? (size_t)64 << up_to(model, 8) : 0;
    const size_t offset = some_offset(model);
    const size_t length = chain->length - offset;
    const size_t fitting = map_bytes(&limits, chain, offset, expected, &count);
    struct cursor cursor = chain_start(chain);
    cursor_advance(&cursor, offset);
    assert_int_equal(dma_fit(&limits, cursor, length), fitting);
    if (length > fitting)
        assert_int_equal(dma_map(&limits, cursor, length, segments),
                         length > limits.total ? -EMSGSIZE : -EFBIG);
    limits.total = fitting;
    assert_int_equal(dma_map(&limits, cursor, fitting, segments), count);
    assert_memory_equal(segments, expected, count * sizeof *segments);
    return true;
}

static void step(struct model *model, bool failing)
{
    static bool (*const operations[])(struct model * model) = {
        try_write, try_write,   try_attach,  try_attach,  try_share,      try_share,
        try_split, try_join,    try_join,    try_trim,    try_trim,       try_prepend,
        try_keep,  try_prepend, try_pull_up, try_reading, try_defragment, try_mapping,
    };
    struct test_heap *heap = &model->fixture.pool_fixture.heap;
    const size_t first = up_to(model, SUBJECTS - 1);
    model->one = &model->subjects[first];
    model->other = &model->subjects[(first + 1 + up_to(model, SUBJECTS - 2)) % SUBJECTS];
    heap->fail_from = failing ? heap->allocations + 1 + some_size(model, 5) : 0;
    if (!operations[up_to(model, ARRAY_LENGTH(operations) - 1)](model))
        assert_true(failing && heap->allocations >= heap->fail_from);
    for (size_t i = 0; i < SUBJECTS; i++) {
        const struct subject *subject = &model->subjects[i];
        assert_chain_holds(&subject->chain, subject->bytes, subject->length);
    }
    assert_int_equal(counters_total_copied(&model->fixture.pool_fixture.runtime.counters),
                     model->copies);
}

static void exercise(bool caching, bool failing)
{
    static struct model model;
    for (uint64_t seed = 0; seed < 8; seed++) {
        memset(&model, 0, sizeof model);
        fixture_start(&model.fixture, 32 * MIB, caching);
        model.fixture.prng.state = seed * 4 + (uint64_t)caching * 2 + failing;
        model.pool = model.fixture.pool;
        for (int i = 0; i < 2500; i++)
            step(&model, failing);
        for (size_t i = 0; i < SUBJECTS; i++)
            chain_clear(model.pool, &model.subjects[i].chain);
        fixture_finish(&model.fixture);
    }
}

static void chains_match_the_model(void **state)
{
    (void)state;
    exercise(false, false);
}

static void chains_match_the_model_in_reused_memory(void **state)
{
    (void)state;
    exercise(true, false);
}

static void chains_match_the_model_while_allocations_fail(void **state)
{
    (void)state;
    exercise(false, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chains_match_the_model),
        cmocka_unit_test(chains_match_the_model_in_reused_memory),
        cmocka_unit_test(chains_match_the_model_while_allocations_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
