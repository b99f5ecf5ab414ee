/* What every benchmark program needs: arguments, checks that end it, and its report. */
#include "program.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define HUGE_PAGE (2 * MIB)
#define SECONDS_MAX 3600

void fail(const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "%s: %s\n", program_invocation_short_name, text);
    exit(EXIT_FAILURE);
}

ptrdiff_t must(ptrdiff_t count_or_negated_errno, const char *what)
{
    if (count_or_negated_errno < 0)
        fail("%s: %s", what, strerror((int)-count_or_negated_errno));
    return count_or_negated_errno;
}

ptrdiff_t must_system(ptrdiff_t count_or_minus_one, const char *what)
{
    return must(count_or_minus_one < 0 ? -errno : count_or_minus_one, what);
}

void *must_have(void *memory)
{
    if (!memory)
        fail("out of memory");
    return memory;
}

void arguments_expect(int argc, const char *usage)
{
    int count = 1;
    for (const char *at = usage; *at; at++)
        count += *at == ' ';
    if (argc != count + 1)
        fail("expected the arguments %s", usage);
}

uint64_t argument_number(const char *text, uint64_t limit)
{
    char *end;
    const uint64_t number = strtoull(text, &end, 10);
    if (end == text || *end || number > limit)
        fail("an argument is not a whole number from 0 to %" PRIu64, limit);
    return number;
}

uint64_t argument_duration(const char *seconds)
{
    char *end;
    const double number = strtod(seconds, &end);
    if (end == seconds || *end || !(number >= 0 && number <= SECONDS_MAX))
        fail("an argument is not a time from 0 to %d seconds", SECONDS_MAX);
    return (uint64_t)(number * (double)SECOND);
}

static void *map(size_t size, int sharing)
{
    size = (size + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    uint8_t *memory =
        mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        fail("mmap: %s", strerror(errno));
    memory += -(uintptr_t)memory % HUGE_PAGE;
    (void)madvise(memory, size, MADV_HUGEPAGE);
    return memset(memory, 0, size);
}

void *map_private(size_t size)
{
    return map(size, MAP_PRIVATE);
}

void *map_shared(size_t size)
{
    return map(size, MAP_SHARED);
}

void *heap_allocate(void *context, size_t size)
{
    (void)context;
    return malloc(size);
}

void heap_release(void *context, void *memory, size_t size)
{
    (void)context;
    (void)size;
    free(memory);
}

void report(const char *name, double value)
{
    printf("%s %.9g\n", name, value);
    must_system(fflush(stdout), "writing the report");
}

void report_rate(const char *name, uint64_t count, uint64_t duration)
{
    report(name, (double)count * (double)SECOND / (double)duration);
}

void enter_network(const char *path)
{
    const int fd = (int)must_system(open(path, O_RDONLY | O_CLOEXEC), "opening the network");
    must_system(setns(fd, CLONE_NEWNET), "entering the network");
    close(fd);
}

uint64_t process_cpu_time(pid_t process)
{
    clockid_t clock;
    struct timespec time;
    must(-clock_getcpuclockid(process, &clock), "finding a CPU clock");
    must_system(clock_gettime(clock, &time), "reading a CPU clock");
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}
