#include "preload/memory/mappings.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <locale.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"
#include "preload/launch/settings.h"
#include "preload/libc.h"
#include "preload/thread/drive.h"
#include "preload/thread/entry.h"

#define RANGES_MAX 8192
/* This much is kept around libc's thread-local variables and its record of the thread. */
#define THREAD_MARGIN (64 * KIB)
/* This much is kept of the program's BSS, which begins with its copies of libc's variables. */
#define PROGRAM_BSS_KEPT (256 * KIB)
#define LIBC_TABLE_MAX (4 * KIB)

struct range {
    uintptr_t start;
    uintptr_t end;
};

struct range_set {
    struct range ranges[RANGES_MAX]; /* sorted, with a gap between any two */
    size_t count;
    bool is_given_up;
};

static struct range_set own_set;
static struct range_set shared_set; /* those of our own that are mapped MAP_SHARED */
static struct range libc_variables;

static struct range pages_of(uintptr_t start, size_t length)
{
    const uintptr_t mask = (uintptr_t)getpagesize() - 1;
    return (struct range){start & ~mask, (start + length + mask) & ~mask};
}

static size_t first_reaching(const struct range_set *set, uintptr_t address)
{
    size_t low = 0;
    for (size_t high = set->count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (set->ranges[middle].end < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Replaces the ranges that touch `pages` by their union with it, or by what lies outside it. */
static void change(struct range_set *set, struct range pages, bool adds)
{
    struct range *const ranges = set->ranges;
    const size_t first = first_reaching(set, pages.start);
    size_t past = first;
    struct range whole = pages;
    for (; past < set->count && ranges[past].start <= pages.end; past++) {
        whole.start = MIN(whole.start, ranges[past].start);
        whole.end = MAX(whole.end, ranges[past].end);
    }
    struct range fresh[2];
    size_t count = 0;
    if (adds)
        fresh[count++] = whole;
    if (!adds && whole.start < pages.start)
        fresh[count++] = (struct range){whole.start, pages.start};
    if (!adds && whole.end > pages.end)
        fresh[count++] = (struct range){pages.end, whole.end};
    set->is_given_up |= set->count + count - (past - first) > RANGES_MAX;
    if (set->is_given_up)
        return;
    memmove(&ranges[first + count], &ranges[past], (set->count - past) * sizeof *ranges);
    memcpy(&ranges[first], fresh, count * sizeof *ranges);
    set->count += count - (past - first);
}

void own_ranges_add(const void *start, size_t length)
{
    change(&own_set, pages_of((uintptr_t)start, length), true);
}

void own_ranges_give_up(void)
{
    own_set.is_given_up = true;
    own_set.count = 0;
}

void shared_ranges_unmap(void)
{
    for (; shared_set.count && !shared_set.is_given_up; shared_set.count--) {
        const struct range range = shared_set.ranges[shared_set.count - 1];
        change(&own_set, range, false);
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        REAL(munmap)((void *)range.start, range.end - range.start);
    }
}

void shared_ranges_forget(void)
{
    shared_set.count = 0;
}

static int add_object(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size;
    (void)unused;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        const size_t most = *object->dlpi_name ? SIZE_MAX : segment->p_filesz + PROGRAM_BSS_KEPT;
        if (segment->p_type != PT_LOAD)
            continue;
        const struct range pages =
            pages_of(object->dlpi_addr + segment->p_vaddr, MIN(segment->p_memsz, most));
        change(&own_set, pages, true);
        if ((segment->p_flags & PF_W) && strstr(object->dlpi_name, "/libc.so"))
            libc_variables = pages;
    }
    return 0;
}

/* Another preloaded library or a sanitizer sees our calls of libc, and has its state anywhere. */
__attribute__((constructor)) static void add_loaded_objects(void)
{
    extern void __sanitizer_set_report_path(const char *path) __attribute__((weak));
    const char *preload = getenv("LD_PRELOAD");
    if (!settings_get()->spec_count || !preload || strpbrk(preload, " :") ||
        __sanitizer_set_report_path || !strerrordesc_np || access("/etc/ld.so.preload", F_OK) == 0)
        own_ranges_give_up();
    else
        dl_iterate_phdr(add_object, NULL);
}

static void unmap_unless_own(struct range mapping)
{
    for (size_t i = first_reaching(&own_set, mapping.start); mapping.start < mapping.end; i++) {
        const struct range own =
            i < own_set.count ? own_set.ranges[i] : (struct range){mapping.end, mapping.end};
        const uintptr_t end = MIN(own.start, mapping.end);
        if (end > mapping.start) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
            REAL(munmap)((void *)mapping.start, end - mapping.start);
        mapping.start = own.end;
    }
}

/* The kernel's pages for reading the clock are called [vdso], [vvar] and the like. */
static void unmap_maps_line(const char *line, bool only_shared)
{
    char *rest = NULL;
    const uintptr_t start = strtoul(line, &rest, 16);
    if (*rest != '-' || strstr(rest, " [v"))
        return;
    const uintptr_t end = strtoul(rest + 1, &rest, 16);
    const bool is_shared = rest[strspn(rest, " rwx-")] == 's';
    if (is_shared || !only_shared)
        unmap_unless_own((struct range){start, end});
}

static void add_thread(void)
{
    const uintptr_t places[] = {(uintptr_t)&errno, (uintptr_t)pthread_self()};
    const uintptr_t low = MIN(places[0], places[1]) - THREAD_MARGIN;
    change(&own_set, pages_of(low, MAX(places[0], places[1]) + THREAD_MARGIN - low), true);
}

/*
 * Once a library has registered a conversion, as libquadmath does, every snprintf() reads tables
 * on the heap. No call tells where, so whatever a variable of libc's may point to is kept.
 */
static void add_libc_tables(void)
{
    for (uintptr_t at = libc_variables.start; at < libc_variables.end; at += sizeof at) {
        const uintptr_t word = *(const uintptr_t *)at; /* NOLINT(performance-no-int-to-ptr) */
        if (word && word % sizeof word == 0 && word < UINTPTR_MAX - MIB)
            change(&own_set, pages_of(word, LIBC_TABLE_MAX), true);
    }
}

static void unmap_others(bool only_shared)
{
    /* Unlike the program's locale, this one is not on the heap. */
    const locale_t plain = own_set.is_given_up ? NULL : newlocale(LC_ALL_MASK, "C", NULL);
    const int fd = plain ? open("/proc/self/maps", O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return;
    uselocale(plain);
    char text[4 * KIB];
    char line[128];
    size_t length = 0;
    for (ssize_t count; (count = read(fd, text, sizeof text)) > 0;) {
        for (ssize_t i = 0; i < count; i++) {
            if (text[i] != '\n' && length < sizeof line - 1) {
                line[length++] = text[i];
            } else if (text[i] == '\n') {
                line[length] = '\0';
                length = 0;
                unmap_maps_line(line, only_shared);
            }
        }
    }
    close(fd);
}

/* What libc needs is a guess with margins. Shared files go first, or a margin could keep one. */
void own_ranges_unmap_rest(void)
{
    unmap_others(true);
    add_thread();
    add_libc_tables();
    unmap_others(false);
}

/*
 * ---- libc's calls ----
 *
 * Allocators call these before any constructor has run, and under our own lock, so they only set a
 * flag. What libc maps for its own malloc() is not seen, which can cost page faults but never data.
 */

static atomic_bool changed;

/*
 * Call it after the change. Before it, a buffer could be wired in between and count as valid. The
 * stack's own mappings, which are made inside, hold none of the program's buffers.
 */
static void mark_changed(void)
{
    if (!preload_is_inside())
        atomic_store_explicit(&changed, true, memory_order_release);
}

void mappings_report_changes(void)
{
    if (atomic_load_explicit(&changed, memory_order_relaxed) && atomic_exchange(&changed, false))
        sheaf_memory_changed(process_stack);
}

static void *record_mapping(void *mapping, size_t length)
{
    if (mapping != MAP_FAILED && preload_is_inside())
        own_ranges_add(mapping, length);
    mark_changed();
    return mapping;
}

EXPORT void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
    void *const mapping = REAL(mmap)(addr, len, prot, flags, fd, offset);
    if (mapping != MAP_FAILED && flags & MAP_SHARED && preload_is_inside())
        change(&shared_set, pages_of((uintptr_t)mapping, len), true);
    return record_mapping(mapping, len);
}

EXPORT_ALIAS(mmap64, mmap);

EXPORT int munmap(void *addr, size_t len)
{
    const int result = REAL(munmap)(addr, len);
    if (result == 0 && preload_is_inside()) {
        change(&own_set, pages_of((uintptr_t)addr, len), false);
        change(&shared_set, pages_of((uintptr_t)addr, len), false);
    }
    mark_changed();
    return result;
}

EXPORT void *mremap(void *addr, size_t old_len, size_t new_len, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    void *target = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? va_arg(arguments, void *) : NULL;
    va_end(arguments);
    return record_mapping(REAL(mremap)(addr, old_len, new_len, flags, target), new_len);
}
