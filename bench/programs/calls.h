/* The steps that calls.c times: the same names on Sheaf and, where it has such calls, on Linux. */
#ifndef BENCH_CALLS_H
#define BENCH_CALLS_H

#include "program.h"

#define CALL_DATA_MAX MIB
#define CALL_BATCH 32
#define CALL_ADDRESS "2001:db8::8:800:200c:417a"

struct call {
    const char *name;
    void (*run)(size_t size);
    size_t size;
};

struct call_set {
    void (*prepare)(size_t count);
    const struct call *calls;
    size_t count;
};

extern const struct call_set sheaf_calls;
extern const struct call_set linux_calls;
extern uint8_t call_data[CALL_DATA_MAX];

#endif
