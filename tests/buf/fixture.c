#include "fixture.h"

#include <sys/mman.h>

static void unmap(void *base, size_t size)
{
    assert_int_equal(munmap(base, size), 0);
}

static const uint8_t *make_noise(void)
{
    static uint64_t words[NOISE_SIZE / sizeof(uint64_t)];
    struct prng prng = {1};
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        words[i] = prng_next(&prng);
    return (const uint8_t *)words;
}

void fixture_start(struct fixture *fixture, size_t region_size, bool caching)
{
    struct pool_fixture *pool_fixture = &fixture->pool_fixture;
    *fixture = (struct fixture){.pool = &pool_fixture->pool, .region_size = region_size};
    pool_fixture_init(pool_fixture);
    pool_destroy(fixture->pool);
    pool_fixture->runtime.memory.caching = caching;
    pool_init(fixture->pool, &pool_fixture->runtime);
    fixture->copied = pool_fixture->runtime.counters.copied;
    fixture->noise = make_noise();
    fixture->region_base =
        mmap(NULL, region_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(fixture->region_base, MAP_FAILED);
    fixture->region = region_new(fixture->pool, fixture->region_base, region_size, unmap);
    assert_non_null(fixture->region);
}

void fixture_finish(struct fixture *fixture)
{
    if (fixture->region)
        region_put(fixture->region);
    assert_false(region_is_mapped(fixture));
    assert_int_equal(fixture->external.released, fixture->external.lent);
    pool_fixture_finish(&fixture->pool_fixture);
}

bool region_is_mapped(const struct fixture *fixture)
{
    return msync(fixture->region_base, fixture->region_size, MS_ASYNC) == 0;
}

bool region_holds(const struct fixture *fixture, const uint8_t *address)
{
    return (uintptr_t)address - (uintptr_t)fixture->region_base < fixture->region_size;
}

void append_written(struct fixture *fixture, struct chain *chain, struct region *region,
                    size_t length)
{
    const uint8_t *bytes = fixture->noise + chain->length;
    assert_int_equal(chain_write(fixture->pool, chain, region, COPY_SEND, bytes, length), length);
}

void append_external(struct fixture *fixture, struct chain *chain, enum store_kind kind,
                     size_t length)
{
    const uint8_t *bytes = fixture->noise + chain->length;
    assert_true(
        external_memory_attach(&fixture->external, fixture->pool, chain, kind, bytes, length));
}

bool split_chain(struct pool *pool, struct chain *chain, size_t offset, struct chain *rest)
{
    struct cursor cursor = chain_start(chain);
    cursor_advance(&cursor, offset);
    if (!chain_share(pool, rest, &cursor, chain->length - offset))
        return false;
    chain_truncate(pool, chain, offset);
    return true;
}

size_t count_buffers(const struct chain *chain)
{
    size_t count = 0;
    for (const struct buf *buf = chain->head; buf; buf = buf->next)
        count++;
    return count;
}

void assert_chain_holds(const struct chain *chain, const uint8_t *bytes, size_t length)
{
    assert_null(chain_audit(chain));
    assert_int_equal(chain->length, length);
    for (const struct buf *buf = chain->head; buf; bytes += buf->length, buf = buf->next)
        assert_int_equal(memcmp(buf->data, bytes, buf->length), 0);
}
