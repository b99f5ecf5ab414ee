/* This allocator counts the objects and bytes in use, and fails on request. */
#ifndef TESTS_SUPPORT_COUNTING_HEAP_H
#define TESTS_SUPPORT_COUNTING_HEAP_H

#include <stddef.h>
#include <stdint.h>

/* A zeroed heap never fails. */
struct test_heap {
    size_t objects;
    size_t bytes;
    size_t peak_bytes;
    uint64_t allocations;
    uint64_t fail_from; /* if not 0: the count of `allocations` from which all fail */
};

void *test_heap_allocate(void *heap, size_t size);
void test_heap_release(void *heap, void *memory, size_t size);

#endif
