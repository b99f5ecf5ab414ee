/* A pool with a region and external memory, and checks of what a chain holds. */
#ifndef TESTS_BUF_FIXTURE_H
#define TESTS_BUF_FIXTURE_H

#include "base/prng.h"
#include "buf/region.h"
#include "support/check.h"
#include "support/external_memory.h"
#include "support/pool_fixture.h"

#define NOISE_SIZE (256 * KIB)

struct fixture {
    struct pool_fixture pool_fixture;
    struct pool *pool;
    const uint64_t *copied;
    struct region *region; /* NULL once a test has put it */
    uint8_t *region_base;
    size_t region_size;
    struct external_memory external;
    struct prng prng;
    const uint8_t *noise;
};

void fixture_start(struct fixture *fixture, size_t region_size, bool caching);

/* Fails the test unless all memory went back, and external memory exactly once. */
void fixture_finish(struct fixture *fixture);

bool region_is_mapped(const struct fixture *fixture);
bool region_holds(const struct fixture *fixture, const uint8_t *address);

/* Both append the noise that follows on from the chain's length. */
void append_written(struct fixture *fixture, struct chain *chain, struct region *region,
                    size_t length);
void append_external(struct fixture *fixture, struct chain *chain, enum store_kind kind,
                     size_t length);

/* Moves the bytes from `offset` on into `rest`. False without memory. */
bool split_chain(struct pool *pool, struct chain *chain, size_t offset, struct chain *rest);

size_t count_buffers(const struct chain *chain);
void assert_chain_holds(const struct chain *chain, const uint8_t *bytes, size_t length);

#endif
