/* Chooses a thread for each unit, so that the threads' loads are even and few units move. */
#ifndef WORKERS_PLACEMENT_H
#define WORKERS_PLACEMENT_H

#include "workers/scaling.h"
#include "workers/workers.h"

/* A unit that sends this many packets to others in a period shares its partner's thread. */
#define PARTNER_PACKETS_MIN 32

/* A unit that takes less of a CPU is not worth moving. */
#define UNIT_COST_MIN (WHOLE_CPU / 50)

/*
 * Joins partners into groups. Each group's `leader` then has the whole `cost`, which the caller has
 * set for each unit. Returns how many groups are worth moving.
 */
unsigned placement_group(struct list *units);

/* Sets each unit's `planned` to one of so many workers. Returns the highest load of any. */
uint64_t placement_plan(struct list *units, unsigned workers);

#endif
