/* The requests of one lio_listio(). */
#include "preload/aio/group.h"

#include <stdlib.h>

#include "base/util.h"
#include "preload/aio/notify.h"

static void destroy(struct object *object)
{
    free(CONTAINER_OF(object, struct group, object));
}

struct group *group_new(const struct sigevent *event)
{
    static const struct object_calls calls = {.destroy = destroy};
    struct group *group = calloc(1, sizeof *group);
    if (!group)
        return NULL;
    object_init(&group->object, &calls);
    group->event = event ? *event : (struct sigevent){.sigev_notify = SIGEV_NONE};
    return group;
}

void group_join(struct group *group)
{
    group->members++;
    object_hold(&group->object);
}

void group_leave(struct group *group, bool failed)
{
    group->failed |= failed;
    if (--group->members == 0) {
        notify(&group->event);
        object_changed(&group->object, 0);
    }
    object_release(&group->object);
}
