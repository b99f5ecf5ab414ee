/*
 * Sheaf's half of an epoll set. As in the kernel, a change makes an interest a candidate, and its
 * object is asked when events are collected. A level-triggered one stays a candidate until then.
 */
#include "preload/wait/epoll_set.h"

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

struct epoll_item {
    struct observer observer;
    struct list_node member;
    struct list_node candidate;
    struct epoll_set *set;
    struct file *file; /* not held: its end removes the interest */
    int fd;
    uint32_t events; /* 0 once a one-shot has fired */
    epoll_data_t data;
};

static void on_change(struct observer *observer, unsigned events)
{
    struct epoll_item *epoll_item = CONTAINER_OF(observer, struct epoll_item, observer);
    if (!(events & epoll_item->events))
        return;
    if (!list_is_linked(&epoll_item->candidate))
        list_append(&epoll_item->set->candidates, &epoll_item->candidate);
    file_changed(&epoll_item->set->file, POLLIN);
}

static void item_free(struct observer *observer)
{
    struct epoll_item *epoll_item = CONTAINER_OF(observer, struct epoll_item, observer);
    list_remove(&observer->node);
    list_remove(&epoll_item->member);
    list_remove(&epoll_item->candidate);
    free(epoll_item);
}

/* NULL if that observer is something else. */
static struct epoll_item *item_at(struct list_node *node)
{
    struct observer *observer = CONTAINER_OF(node, struct observer, node);
    return observer->changed == on_change ? CONTAINER_OF(observer, struct epoll_item, observer)
                                          : NULL;
}

static uint32_t ready_events(const struct epoll_item *epoll_item)
{
    return epoll_item->events ? file_readiness(epoll_item->file) & epoll_item->events : 0;
}

static unsigned set_readiness(struct file *file)
{
    struct epoll_set *set = CONTAINER_OF(file, struct epoll_set, file);
    LIST_EACH (node, &set->candidates) {
        if (ready_events(CONTAINER_OF(node, struct epoll_item, candidate)))
            return POLLIN | POLLRDNORM;
        list_remove(node);
    }
    return 0;
}

static void set_destroy(struct file *file)
{
    struct epoll_set *set = CONTAINER_OF(file, struct epoll_set, file);
    LIST_EACH (node, &set->items)
        item_free(&CONTAINER_OF(node, struct epoll_item, member)->observer);
    if (set->rouser >= 0)
        close(set->rouser);
    free(set);
}

struct epoll_set *epoll_set_new(void)
{
    static const struct file_operations calls = {.readiness = set_readiness,
                                                 .destroy = set_destroy};
    struct epoll_set *set = malloc(sizeof *set);
    if (!set)
        return NULL;
    *set = (struct epoll_set){.rouser = -1};
    file_init(&set->file, &calls);
    list_init(&set->items);
    list_init(&set->candidates);
    return set;
}

static struct epoll_item *find(const struct epoll_set *set, int fd, struct file *file)
{
    LIST_EACH (node, &file->observers) {
        struct epoll_item *epoll_item = item_at(node);
        if (epoll_item && epoll_item->set == set && epoll_item->fd == fd)
            return epoll_item;
    }
    return NULL;
}

/* Whether `outer` holds `inner` by way of any sets, or those lie too deep to tell. */
/* NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it */
static bool encloses(const struct file *outer, struct file *inner, unsigned depth)
{
    if (outer == inner || depth > NESTING_MAX)
        return true;
    LIST_EACH (node, &inner->observers) {
        const struct epoll_item *epoll_item = item_at(node);
        if (epoll_item && encloses(outer, &epoll_item->set->file, depth + 1))
            return true;
    }
    return false;
}

static void ask_for(struct epoll_item *epoll_item, const struct epoll_event *event)
{
    epoll_item->events = event->events | EPOLLERR | EPOLLHUP;
    epoll_item->data = event->data;
    on_change(&epoll_item->observer, ready_events(epoll_item));
}

static int add(struct epoll_set *set, int fd, struct file *file, const struct epoll_event *event)
{
    if (encloses(file, &set->file, 0))
        return -ELOOP;
    struct epoll_item *epoll_item = malloc(sizeof *epoll_item);
    if (!epoll_item)
        return -ENOMEM;
    *epoll_item = (struct epoll_item){
        .observer = {.changed = on_change, .gone = item_free}, .set = set, .file = file, .fd = fd};
    list_append(&file->observers, &epoll_item->observer.node);
    list_append(&set->items, &epoll_item->member);
    ask_for(epoll_item, event);
    return 0;
}

int epoll_set_control(struct epoll_set *set, int operation, int fd, struct file *file,
                      const struct epoll_event *event)
{
    struct epoll_item *epoll_item = find(set, fd, file);
    if (operation != EPOLL_CTL_DEL && !event)
        return -EFAULT;
    if (file == &set->file)
        return -EINVAL;
    const bool exclusive = operation != EPOLL_CTL_DEL && (event->events & EPOLLEXCLUSIVE);
    if (exclusive && (operation != EPOLL_CTL_ADD || (event->events & ~(uint32_t)EXCLUSIVE_MAY_ASK)))
        return -EINVAL;
    if (operation == EPOLL_CTL_ADD)
        return epoll_item ? -EEXIST : add(set, fd, file, event);
    if (operation != EPOLL_CTL_MOD && operation != EPOLL_CTL_DEL)
        return -EINVAL;
    if (!epoll_item)
        return -ENOENT;
    if (operation == EPOLL_CTL_DEL)
        item_free(&epoll_item->observer);
    else if (epoll_item->events & EPOLLEXCLUSIVE)
        return -EINVAL;
    else
        ask_for(epoll_item, event);
    return 0;
}

int epoll_set_collect(struct epoll_set *set, struct epoll_event *events, int room)
{
    const struct list_node *last = list_last(&set->candidates);
    int count = 0;
    for (struct list_node *node = NULL; node != last && count < room;) {
        node = list_pop(&set->candidates);
        struct epoll_item *epoll_item = CONTAINER_OF(node, struct epoll_item, candidate);
        const uint32_t ready = ready_events(epoll_item);
        if (!ready)
            continue;
        events[count++] = (struct epoll_event){ready, epoll_item->data};
        if (epoll_item->events & EPOLLONESHOT)
            epoll_item->events = 0;
        else if (!(epoll_item->events & EPOLLET))
            list_append(&set->candidates, node);
    }
    return count;
}
