/*
 * Allocators call these functions before any constructor has run, and under our own lock, so they
 * only set a flag. What libc maps for its own malloc() is not seen, which can cost page faults but
 * never data.
 */
#include "preload/memory/mappings.h"

#include <stdarg.h>
#include <stdbool.h>
#include <sys/mman.h>

#include "preload/memory/own_ranges.h"
#include "preload/thread/drive.h"
#include "preload/thread/entry.h"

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
    return record_mapping(REAL(mmap)(addr, len, prot, flags, fd, offset), len);
}

EXPORT_ALIAS(mmap64, mmap);

EXPORT int munmap(void *addr, size_t len)
{
    const int result = REAL(munmap)(addr, len);
    if (result == 0 && preload_is_inside())
        own_ranges_remove(addr, len);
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
