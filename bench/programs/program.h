/* What every benchmark program needs: arguments, checks that end it, and its report. */
#ifndef BENCH_PROGRAM_H
#define BENCH_PROGRAM_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/util.h"

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Each returns its argument if that is a success, and otherwise fails, naming `what`. */
ptrdiff_t must(ptrdiff_t count_or_negated_errno, const char *what);
ptrdiff_t must_system(ptrdiff_t count_or_minus_one, const char *what);
void *must_have(void *memory);

/* `usage` names the arguments, with one space between two. */
void arguments_expect(int argc, const char *usage);
uint64_t argument_number(const char *text, uint64_t limit);
uint64_t argument_duration(const char *seconds);

/* Touched memory that lasts until exit, in huge pages if there are any. */
void *map_private(size_t size);
void *map_shared(size_t size);

/* A `struct allocator` on malloc. */
void *heap_allocate(void *context, size_t size);
void heap_release(void *context, void *memory, size_t size);

/* Moves to the network namespace that has this path. */
void enter_network(const char *path);

/* Process 0 is this one. */
uint64_t process_cpu_time(pid_t process);

/* Prints a line of the report: a name and a number. */
void report(const char *name, double value);
void report_rate(const char *name, uint64_t count, uint64_t duration);

#endif
