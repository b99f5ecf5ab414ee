/* Follows the line of parents through /proc. */
#include "cli/gateway/ancestors.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GENERATIONS_MAX 256

static bool read_start(const char *path, char *text, size_t size)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    text[fread(text, 1, size - 1, file)] = '\0';
    fclose(file);
    return true;
}

unsigned process_find_ancestor(const char *name)
{
    char path[64] = "/proc/self/stat";
    char text[128];
    for (unsigned i = 0; i < GENERATIONS_MAX && read_start(path, text, sizeof text); i++) {
        /* Such as "12 (name) S 1 ...", where 1 is the parent. */
        const char *start = strchr(text, '(');
        char *end = strrchr(text, ')');
        if (!start || !end || strlen(end) < sizeof ") S ")
            return 0;
        snprintf(path, sizeof path, "/proc/%ld/stat", strtol(end + strlen(") S "), NULL, 10));
        *end = '\0';
        if (i > 0 && strcmp(start + 1, name) == 0)
            return i;
    }
    return 0;
}
