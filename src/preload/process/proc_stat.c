#include "preload/process/proc_stat.h"

#include <stdlib.h>
#include <string.h>

#include "os/small_file.h"

/*
 * The numbers are those of proc(5). The name may hold spaces, so fields are counted from its end.
 */
enum field {
    FIELD_NAME = 2,
    FIELD_THREADS = 20,
    FIELD_ARGUMENTS = 48,
    FIELD_ARGUMENTS_END = 49,
};

static unsigned long number_at(const char *name_end, enum field field)
{
    const char *at = name_end;
    for (unsigned i = FIELD_NAME; at && i < field; i++)
        at = strchr(at + 1, ' ');
    return at ? strtoul(at, NULL, 10) : 0;
}

bool proc_stat_read(struct proc_stat *proc_stat)
{
    char text[1280] = {0};
    small_file_read("/proc/self/stat", text, sizeof text - 2);
    const char *name_end = strrchr(text, ')');
    if (!name_end)
        return false;
    /* NOLINTBEGIN(performance-no-int-to-ptr): the kernel prints them */
    *proc_stat = (struct proc_stat){
        .state = name_end[2],
        .threads = (long)number_at(name_end, FIELD_THREADS),
        .arguments = (char *)number_at(name_end, FIELD_ARGUMENTS),
        .arguments_end = (char *)number_at(name_end, FIELD_ARGUMENTS_END),
    };
    /* NOLINTEND(performance-no-int-to-ptr) */
    return true;
}
