/*
 * Two processes exchange numbered bytes on a few TCP connections, with random calls, sizes and
 * pauses. Each end may only be a little ahead of what it has received, so a lost wake-up hangs it.
 */
#ifndef SHEAF_TESTS_TRAFFIC_H
#define SHEAF_TESTS_TRAFFIC_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define END_COUNT 3

struct end {
    int fd;
    _Atomic uint64_t sent;
    _Atomic uint64_t received;
    uint64_t random[2]; /* for reading, and for writing */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    unsigned edges; /* under the lock */
};

extern struct end ends[END_COUNT];

_Noreturn void fail(const char *what);

bool end_may_write(const struct end *end);
bool end_has_read_all(const struct end *end);
bool end_has_written_all(const struct end *end);
bool all_are_done(void);

/* Each makes one call, and returns false if that has shown the socket to be empty or full. */
bool end_read(struct end *end);
bool end_write(struct end *end);

/* Runs the ends to completion, waiting in the way that `name` says. */
void drive(const char *name);

#endif
