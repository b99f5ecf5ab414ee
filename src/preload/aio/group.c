/* The requests of one lio_listio(). */
#include "preload/aio/group.h"

#include <stdlib.h>

#include "base/util.h"
#include "preload/aio/notify.h"

static void destroy(struct file *file)
{
    free(CONTAINER_OF(file, struct group, file));
}

struct group *group_new(const struct sigevent *event)
{
    static const struct file_operations calls = {.destroy = destroy};
    struct group *group = calloc(1, sizeof *group);
    if (!group)
        return NULL;
    file_init(&group->file, &calls);
    group->event = event ? *event : (struct sigevent){.sigev_notify = SIGEV_NONE};
    return group;
}

void group_join(struct group *group)
{
    group->members++;
    file_hold(&group->file);
}

void group_leave(struct group *group, bool failed)
{
    group->failed |= failed;
    if (--group->members == 0) {
        notify(&group->event);
        file_changed(&group->file, 0);
    }
    file_release(&group->file);
}
