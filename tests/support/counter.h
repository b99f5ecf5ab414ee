/* This helper reads a stack's counters by name. */
#ifndef SUPPORT_COUNTER_H
#define SUPPORT_COUNTER_H

#include <sheaf/core.h>

/* Fails the test if there is none of that name. */
uint64_t counter_of(const struct sheaf_stack *stack, const char *name);

#endif
