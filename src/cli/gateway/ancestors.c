/* Follows the line of parents through /proc. */
#include "cli/gateway/ancestors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/run/keeper.h"
#include "cli/run/small_file.h"

#define GENERATIONS_MAX 256

bool ancestors_include_run(void)
{
    char path[64] = "/proc/self/stat";
    char text[128];
    for (unsigned i = 0; i < GENERATIONS_MAX && !small_file_read(path, text, sizeof text); i++) {
        /* Such as "12 (name) S 1 ...", where 1 is the parent. */
        const char *name_end = strrchr(text, ')');
        if (!name_end || strlen(name_end) < sizeof ") S ")
            return false;
        if (strstr(text, " (" KEEPER_NAME ") "))
            return true;
        snprintf(path, sizeof path, "/proc/%ld/stat", strtol(name_end + strlen(") S "), NULL, 10));
    }
    return false;
}
