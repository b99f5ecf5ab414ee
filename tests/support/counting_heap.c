#include "support/counting_heap.h"

#include <stdlib.h>

#include "base/util.h"

void *test_heap_allocate(void *heap, size_t size)
{
    struct test_heap *counts = heap;
    counts->allocations++;
    if (counts->fail_from && counts->allocations >= counts->fail_from)
        return NULL;
    counts->objects++;
    counts->bytes += size;
    counts->peak_bytes = MAX(counts->peak_bytes, counts->bytes);
    return malloc(size);
}

void test_heap_release(void *heap, void *memory, size_t size)
{
    struct test_heap *counts = heap;
    counts->objects--;
    counts->bytes -= size;
    free(memory);
}
