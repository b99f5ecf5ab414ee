/* This fixture has a runtime and a buffer pool, for tests of the layers below the stack. */
#ifndef TESTS_SUPPORT_POOL_FIXTURE_H
#define TESTS_SUPPORT_POOL_FIXTURE_H

#include "buf/pool.h"
#include "support/counting_heap.h"

struct pool_fixture {
    struct test_heap heap;
    struct runtime runtime;
    struct pool pool;
};

/* It caches nothing, so the heap and the sanitizers see every object. */
void pool_fixture_init(struct pool_fixture *pool_fixture);

/* Fails the test if anything leaked. */
void pool_fixture_finish(struct pool_fixture *pool_fixture);

/* Moves the clock on, firing each timer at its own time. */
void pool_fixture_advance(struct pool_fixture *pool_fixture, uint64_t duration);

#endif
