/*
 * Collects the totals, links or connections of the stacks, to answer one request of `sheaf stat`.
 */
#ifndef STAT_SNAPSHOT_H
#define STAT_SNAPSHOT_H

#include "stat/protocol.h"
#include "stat/server.h"

struct stat_sources {
    struct list present; /* by rising number */
    uint32_t last_number;
    struct stat_totals removed;
};

/* Adds what the stack has counted, but not what it holds just now. */
void stat_add_counts(struct stat_totals *totals, const struct sheaf_stack *stack);

/* Returns the length of the answer, or 0 if the request makes no sense. */
size_t stat_answer(const struct stat_sources *sources, const struct stat_request *request,
                   struct stat_answer *answer);

#endif
