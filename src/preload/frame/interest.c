/*
 * Sheaf's half of an epoll set. As in the kernel, a change makes an interest a candidate, and its
 * object is asked when events are collected. A level-triggered one stays a candidate until then.
 */
#include "preload/frame/interest.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"

#define NESTING_MAX 4 /* the kernel's */
#define EXCLUSIVE_MAY_ASK \
    (EPOLLIN | EPOLLOUT | EPOLLERR | EPOLLHUP | EPOLLWAKEUP | EPOLLET | EPOLLEXCLUSIVE)

_Static_assert(EPOLLIN == POLLIN && EPOLLOUT == POLLOUT && EPOLLRDHUP == POLLRDHUP &&
                   EPOLLERR == POLLERR && EPOLLHUP == POLLHUP,
               "poll()'s bits serve epoll too");

struct interest {
    struct observer observer;
    struct list_node member;
    struct list_node candidate;
    struct interest_set *set;
    struct object *object; /* not held: its end removes the interest */
    int fd;
    uint32_t events; /* 0 once a one-shot has fired */
    epoll_data_t data;
};

static void on_change(struct observer *observer, unsigned events)
{
    struct interest *interest = CONTAINER_OF(observer, struct interest, observer);
    if (!(events & interest->events))
        return;
    if (!list_is_linked(&interest->candidate))
        list_append(&interest->set->candidates, &interest->candidate);
    object_changed(&interest->set->object, POLLIN);
}

static void interest_free(struct observer *observer)
{
    struct interest *interest = CONTAINER_OF(observer, struct interest, observer);
    list_remove(&observer->node);
    list_remove(&interest->member);
    list_remove(&interest->candidate);
    free(interest);
}

/* NULL if that observer is something else. */
static struct interest *interest_at(struct list_node *node)
{
    struct observer *observer = CONTAINER_OF(node, struct observer, node);
    return observer->changed == on_change ? CONTAINER_OF(observer, struct interest, observer)
                                          : NULL;
}

static uint32_t ready_events(const struct interest *interest)
{
    return interest->events ? object_readiness(interest->object) & interest->events : 0;
}

static unsigned set_readiness(struct object *object)
{
    struct interest_set *set = CONTAINER_OF(object, struct interest_set, object);
    LIST_EACH (node, &set->candidates) {
        if (ready_events(CONTAINER_OF(node, struct interest, candidate)))
            return POLLIN | POLLRDNORM;
        list_remove(node);
    }
    return 0;
}

static void set_destroy(struct object *object)
{
    struct interest_set *set = CONTAINER_OF(object, struct interest_set, object);
    LIST_EACH (node, &set->interests)
        interest_free(&CONTAINER_OF(node, struct interest, member)->observer);
    if (set->rouser >= 0)
        close(set->rouser);
    free(set);
}

struct interest_set *interest_set_new(void)
{
    static const struct object_calls calls = {.readiness = set_readiness, .destroy = set_destroy};
    struct interest_set *set = malloc(sizeof *set);
    if (!set)
        return NULL;
    *set = (struct interest_set){.rouser = -1};
    object_init(&set->object, &calls);
    list_init(&set->interests);
    list_init(&set->candidates);
    return set;
}

static struct interest *find(const struct interest_set *set, int fd, struct object *object)
{
    LIST_EACH (node, &object->observers) {
        struct interest *interest = interest_at(node);
        if (interest && interest->set == set && interest->fd == fd)
            return interest;
    }
    return NULL;
}

/* Whether `outer` holds `inner` by way of any sets, or those lie too deep to tell. */
/* NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it */
static bool encloses(const struct object *outer, struct object *inner, unsigned depth)
{
    if (outer == inner || depth > NESTING_MAX)
        return true;
    LIST_EACH (node, &inner->observers) {
        const struct interest *interest = interest_at(node);
        if (interest && encloses(outer, &interest->set->object, depth + 1))
            return true;
    }
    return false;
}

static void ask_for(struct interest *interest, const struct epoll_event *event)
{
    interest->events = event->events | EPOLLERR | EPOLLHUP;
    interest->data = event->data;
    on_change(&interest->observer, ready_events(interest));
}

static int add(struct interest_set *set, int fd, struct object *object,
               const struct epoll_event *event)
{
    if (encloses(object, &set->object, 0))
        return -ELOOP;
    struct interest *interest = malloc(sizeof *interest);
    if (!interest)
        return -ENOMEM;
    *interest = (struct interest){.observer = {.changed = on_change, .gone = interest_free},
                                  .set = set,
                                  .object = object,
                                  .fd = fd};
    list_append(&object->observers, &interest->observer.node);
    list_append(&set->interests, &interest->member);
    ask_for(interest, event);
    return 0;
}

int interest_control(struct interest_set *set, int operation, int fd, struct object *object,
                     const struct epoll_event *event)
{
    struct interest *interest = find(set, fd, object);
    if (operation != EPOLL_CTL_DEL && !event)
        return -EFAULT;
    if (object == &set->object)
        return -EINVAL;
    const bool exclusive = operation != EPOLL_CTL_DEL && (event->events & EPOLLEXCLUSIVE);
    if (exclusive && (operation != EPOLL_CTL_ADD || (event->events & ~(uint32_t)EXCLUSIVE_MAY_ASK)))
        return -EINVAL;
    if (operation == EPOLL_CTL_ADD)
        return interest ? -EEXIST : add(set, fd, object, event);
    if (operation != EPOLL_CTL_MOD && operation != EPOLL_CTL_DEL)
        return -EINVAL;
    if (!interest)
        return -ENOENT;
    if (operation == EPOLL_CTL_DEL)
        interest_free(&interest->observer);
    else if (interest->events & EPOLLEXCLUSIVE)
        return -EINVAL;
    else
        ask_for(interest, event);
    return 0;
}

int interest_collect(struct interest_set *set, struct epoll_event *events, int room)
{
    const struct list_node *last = list_last(&set->candidates);
    int count = 0;
    for (struct list_node *node = NULL; node != last && count < room;) {
        node = list_pop(&set->candidates);
        struct interest *interest = CONTAINER_OF(node, struct interest, candidate);
        const uint32_t ready = ready_events(interest);
        if (!ready)
            continue;
        events[count++] = (struct epoll_event){ready, interest->data};
        if (interest->events & EPOLLONESHOT)
            interest->events = 0;
        else if (!(interest->events & EPOLLET))
            list_append(&set->candidates, node);
    }
    return count;
}
