/*
 * Keeps Sheaf's half of an epoll set: its items, and which of them may be ready. As in the kernel,
 * a wake-up puts an item on the ready list, and its file is polled when events are collected. A
 * level-triggered item stays on the list until a poll finds nothing.
 */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "preload/fd/table.h"
#include "preload/wait/epoll.h"

#define NESTING_MAX 4 /* the kernel's */
#define EXCLUSIVE_EVENTS \
    (EPOLLIN | EPOLLOUT | EPOLLERR | EPOLLHUP | EPOLLWAKEUP | EPOLLET | EPOLLEXCLUSIVE)

_Static_assert(EPOLLIN == POLLIN && EPOLLOUT == POLLOUT && EPOLLRDHUP == POLLRDHUP &&
                   EPOLLERR == POLLERR && EPOLLHUP == POLLHUP,
               "poll()'s bits serve epoll too");

struct epoll_item {
    struct wait_entry entry;
    struct list_node node_in_set;
    struct list_node ready_node;
    struct epoll_set *set;
    struct file *file; /* not held: the item is removed when the file is freed */
    int fd;
    uint32_t events; /* 0 once a one-shot has fired */
    epoll_data_t data;
};

static void wake_item(struct wait_entry *entry, unsigned events)
{
    struct epoll_item *item = CONTAINER_OF(entry, struct epoll_item, entry);
    if (!(events & item->events))
        return;
    if (!list_is_linked(&item->ready_node))
        list_append(&item->set->ready_list, &item->ready_node);
    file_wake(&item->set->file, POLLIN);
}

static void item_free(struct wait_entry *entry)
{
    struct epoll_item *item = CONTAINER_OF(entry, struct epoll_item, entry);
    list_remove(&entry->node);
    list_remove(&item->node_in_set);
    list_remove(&item->ready_node);
    free(item);
}

/* The kernel cannot be given a disabled one-shot, so that one may yet report a hang-up. */
static void return_item(struct wait_entry *entry)
{
    const struct epoll_item *item = CONTAINER_OF(entry, struct epoll_item, entry);
    const int copy = descriptor_file(item->fd) == item->file ? -1 : descriptor_find(item->file, 0);
    struct epoll_event event = {item->events ? item->events : EPOLLONESHOT, item->data};
    registrations_control(descriptor_find(&item->set->file, 0), EPOLL_CTL_ADD,
                          copy < 0 ? item->fd : copy, &event);
    item_free(entry);
}

void epoll_set_return_items(struct epoll_set *set)
{
    LIST_EACH (node, &set->items)
        return_item(&CONTAINER_OF(node, struct epoll_item, node_in_set)->entry);
}

/* Returns NULL if that entry of a wait queue is not an epoll item. */
static struct epoll_item *item_at(struct list_node *node)
{
    struct wait_entry *entry = wait_entry_at(node);
    return entry->wake == wake_item ? CONTAINER_OF(entry, struct epoll_item, entry) : NULL;
}

static uint32_t ready_events(const struct epoll_item *item)
{
    return item->events ? file_poll(item->file, item->events) : 0;
}

static unsigned poll_set(struct file *file, unsigned wanted)
{
    (void)wanted;
    struct epoll_set *set = CONTAINER_OF(file, struct epoll_set, file);
    LIST_EACH (node, &set->ready_list) {
        if (ready_events(CONTAINER_OF(node, struct epoll_item, ready_node)))
            return POLLIN | POLLRDNORM;
        list_remove(node);
    }
    return 0;
}

static void set_destroy(struct file *file)
{
    struct epoll_set *set = CONTAINER_OF(file, struct epoll_set, file);
    LIST_EACH (node, &set->items)
        item_free(&CONTAINER_OF(node, struct epoll_item, node_in_set)->entry);
    if (set->wake_fd >= 0)
        close(set->wake_fd);
    free(set);
}

struct epoll_set *epoll_set_new(void)
{
    static const struct file_operations operations = {.poll = poll_set, .destroy = set_destroy};
    struct epoll_set *set = malloc(sizeof *set);
    if (!set)
        return NULL;
    *set = (struct epoll_set){.wake_fd = -1};
    file_init(&set->file, &operations);
    list_init(&set->items);
    list_init(&set->ready_list);
    return set;
}

static struct epoll_item *find(const struct epoll_set *set, int fd, struct file *file)
{
    LIST_EACH (node, &file->wait_queue) {
        struct epoll_item *item = item_at(node);
        if (item && item->set == set && item->fd == fd)
            return item;
    }
    return NULL;
}

/* Whether `outer` contains `inner` through any chain of sets, or the chain is too deep. */
/* NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it */
static bool encloses(const struct file *outer, struct file *inner, unsigned depth)
{
    if (outer == inner || depth > NESTING_MAX)
        return true;
    LIST_EACH (node, &inner->wait_queue) {
        const struct epoll_item *item = item_at(node);
        if (item && encloses(outer, &item->set->file, depth + 1))
            return true;
    }
    return false;
}

static void set_events(struct epoll_item *item, const struct registration *wanted)
{
    item->events = wanted->has_fired ? 0 : wanted->event.events | EPOLLERR | EPOLLHUP;
    item->data = wanted->event.data;
    if (!wanted->is_reported)
        wake_item(&item->entry, ready_events(item));
}

static int add(struct epoll_set *set, int fd, struct file *file, const struct registration *wanted)
{
    if (encloses(file, &set->file, 0))
        return -ELOOP;
    struct epoll_item *item = malloc(sizeof *item);
    if (!item)
        return -ENOMEM;
    *item = (struct epoll_item){
        .entry = {.wake = wake_item, .release = item_free, .follow = return_item},
        .set = set,
        .file = file,
        .fd = fd};
    list_append(&file->wait_queue, &item->entry.node);
    list_append(&set->items, &item->node_in_set);
    set_events(item, wanted);
    return 0;
}

int epoll_set_adopt(struct epoll_set *set, int fd, const struct registration *registration)
{
    return add(set, fd, descriptor_file(fd), registration);
}

int epoll_set_control(struct epoll_set *set, int operation, int fd, struct file *file,
                      const struct epoll_event *event)
{
    struct epoll_item *item = find(set, fd, file);
    if (operation != EPOLL_CTL_DEL && !event)
        return -EFAULT;
    if (file == &set->file)
        return -EINVAL;
    const bool exclusive = operation != EPOLL_CTL_DEL && (event->events & EPOLLEXCLUSIVE);
    if (exclusive && (operation != EPOLL_CTL_ADD || (event->events & ~(uint32_t)EXCLUSIVE_EVENTS)))
        return -EINVAL;
    if (operation == EPOLL_CTL_ADD)
        return item ? -EEXIST : add(set, fd, file, &(struct registration){.event = *event});
    if (operation != EPOLL_CTL_MOD && operation != EPOLL_CTL_DEL)
        return -EINVAL;
    if (!item)
        return -ENOENT;
    if (operation == EPOLL_CTL_DEL)
        item_free(&item->entry);
    else if (item->events & EPOLLEXCLUSIVE)
        return -EINVAL;
    else
        set_events(item, &(struct registration){.event = *event});
    return 0;
}

int epoll_set_collect(struct epoll_set *set, struct epoll_event *events, int room)
{
    const struct list_node *last = list_last(&set->ready_list);
    int count = 0;
    for (struct list_node *node = NULL; node != last && count < room;) {
        node = list_pop(&set->ready_list);
        struct epoll_item *item = CONTAINER_OF(node, struct epoll_item, ready_node);
        const uint32_t ready = ready_events(item);
        if (!ready)
            continue;
        events[count++] = (struct epoll_event){ready, item->data};
        if (item->events & EPOLLONESHOT)
            item->events = 0;
        else if (!(item->events & EPOLLET))
            list_append(&set->ready_list, node);
    }
    return count;
}
