/* Looks up the functions of a library that is loaded on first use, with dlopen(). */
#ifndef OS_DYNAMIC_LIBRARY_H
#define OS_DYNAMIC_LIBRARY_H

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

/* Declares a member that LOAD() fills. */
#define FUNCTION(name) __typeof__(name) *name /* NOLINT(bugprone-macro-parentheses) */
#define LOAD(library, table, name) load_function(library, #name, (void *)&(table)->name)

static inline bool load_function(void *library, const char *name, void *function)
{
    const void *address = dlsym(library, name);
    memcpy(function, (const void *)&address, sizeof address);
    return address != NULL;
}

#endif
