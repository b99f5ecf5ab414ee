#include "preload/local/epoll_set.h"

#include "preload/local/handover.h"
#include "preload/local/holders.h"

#define KERNEL_EVENTS (EPOLLIN | EPOLLOUT | EPOLLPRI | EPOLLRDHUP | EPOLLET)

static struct epoll_set sets[EPOLL_SETS_MAX];
static size_t used_count;

void epoll_set_open(int fd)
{
    struct epoll_set *set = sets;
    while (set < sets + used_count && (set->references || set->sleepers))
        set++;
    if (set == sets + EPOLL_SETS_MAX || (unsigned)fd >= descriptors_capacity)
        return;
    if (set == sets + used_count)
        list_init(&sets[used_count++].items);
    set->fd = fd;
    set->references = 1;
    set->has_had_members = false;
    set->is_plain = false;
    descriptors[fd].set = set;
    descriptor_set_kind(fd, KIND_EPOLL);
}

void epoll_set_copy(int from, int to)
{
    struct epoll_set *set = descriptors[from].set;
    if ((unsigned)to >= descriptors_capacity) {
        epoll_set_make_plain(set);
        return;
    }
    set->references++;
    descriptors[to].set = set;
    descriptor_set_kind(to, KIND_EPOLL);
}

/* The kernel's set holds a doorbell until all copies of it, in other processes too, are closed. */
static void remove_doorbell(struct epoll_set *set)
{
    if (set->has_doorbell)
        REAL(epoll_ctl)(set->fd, EPOLL_CTL_DEL, set->doorbell.fd, NULL);
    set->has_doorbell = false;
}

static void forget_membership(struct tcp_socket *tcp, const struct epoll_set *set)
{
    if (tcp->membership.set == set)
        tcp->membership = tcp->second;
    else if (tcp->second.set != set)
        return;
    tcp->second.set = NULL;
}

void epoll_set_close(int fd)
{
    struct epoll_set *set = descriptors[fd].set;
    descriptor_set_kind(fd, KIND_OTHER);
    set->references--;
    for (int other = 0; other < descriptors_end() && (set->references || set->has_had_members);
         other++) {
        const struct descriptor *descriptor = &descriptors[other];
        struct connection *connection = connection_of(other);
        if (descriptor->kind == KIND_EPOLL && descriptor->set == set)
            set->fd = other;
        if (set->references || !descriptor_is_tcp(other))
            continue;
        if (connection && connection->item.set == set)
            epoll_item_release(connection);
        forget_membership(&descriptors[other].tcp, set);
    }
    /* Some programs make a set for each wait, so the doorbell is kept for the next. */
    if (!set->references && set->has_doorbell) {
        remove_doorbell(set);
        set->doorbell.has_lost_eventfd = true;
    }
}

void epoll_sets_before_fork(void)
{
    for (size_t i = 0; i < used_count; i++) {
        remove_doorbell(&sets[i]);
        doorbell_close(&sets[i].doorbell);
    }
}

void epoll_sets_after_fork(void)
{
    for (size_t i = 0; i < used_count; i++) {
        pthread_mutex_init(&sets[i].lock, NULL);
        sets[i].sleepers = 0;
        sets[i].has_doorbell = false;
    }
}

void epoll_set_make_plain(struct epoll_set *set)
{
    if (set->is_plain)
        return;
    table_lock();
    set->is_plain = true;
    for (int fd = 0; fd < descriptors_end() && set->has_had_members; fd++) {
        const struct connection *connection = connection_of(fd);
        if (descriptor_is_tcp(fd) &&
            (descriptors[fd].tcp.membership.set == set || descriptors[fd].tcp.second.set == set ||
             (connection && connection->item.set == set)))
            socket_abandon(fd, CONNECTION_EPOLL);
    }
    table_unlock();
}

/* With the set's lock. A sleeper has to look at the item, and to arm it. */
static void set_events(struct epoll_set *set, struct connection *connection,
                       const struct epoll_event *event)
{
    struct epoll_item *item = &connection->item;
    item->is_member = event != NULL;
    item->events = event ? event->events | EPOLLERR | EPOLLHUP : 0;
    if (!event)
        return;
    item->data = event->data;
    atomic_store_explicit(&item->has_edge, true, memory_order_relaxed);
    if (!set->sleepers)
        return;
    connection_poll(connection, item->events & WRITABLE);
    epoll_item_arm(connection, set->word);
    atomic_thread_fence(memory_order_seq_cst);
    if ((connection_poll(connection, item->events) & item->events) || connection->full_since)
        doorbell_ring(set->word);
}

void epoll_item_wake_sleepers(const struct connection *connection)
{
    struct epoll_set *set = connection->item.set;
    if (!set || !set->sleepers)
        return;
    const bool was_inside = local_lock(&set->lock);
    if (connection->item.events & WRITABLE)
        doorbell_ring(set->word);
    local_unlock(&set->lock, was_inside);
}

static bool add_doorbell(struct epoll_set *set)
{
    if (!set->has_doorbell)
        set->has_doorbell =
            doorbell_open(&set->doorbell) == 0 && doorbell_join(&set->doorbell, set->fd);
    return set->has_doorbell;
}

/* Replaces the kernel's entry by ours, or adds that. */
static bool take_entry(struct connection *connection, int operation,
                       const struct membership *membership)
{
    struct epoll_set *set = membership->set;
    struct epoll_event ours = {KERNEL_EVENTS, {.u64 = tag_of(connection->fd)}};
    if (!add_doorbell(set) || REAL(epoll_ctl)(set->fd, operation, connection->fd, &ours) < 0)
        return false;
    pthread_mutex_lock(&set->lock);
    list_append(&set->items, &connection->item.node);
    if (!set->item_count++)
        set->word = doorbell_next_word(&set->doorbell);
    connection->item.set = set;
    connection->item.idle_limit = 0;
    connection->kernel_news++;
    set_events(set, connection, &membership->event);
    pthread_mutex_unlock(&set->lock);
    descriptors[connection->fd].tcp.membership.set = NULL;
    return true;
}

/* The kernel does not tell whether a one-shot entry has fired, so that waits until it is armed. */
void epoll_item_adopt(struct connection *connection)
{
    const struct descriptor *descriptor = &descriptors[connection->fd];
    const struct membership membership = descriptor->tcp.membership;
    if (membership.set && !descriptor->kernel_calls[CONTROLLING] &&
        !(membership.event.events & EPOLLONESHOT))
        take_entry(connection, EPOLL_CTL_MOD, &membership);
}

void epoll_item_release(struct connection *connection)
{
    struct epoll_item *item = &connection->item;
    struct epoll_set *set = item->set;
    if (!set)
        return;
    pthread_mutex_lock(&set->lock);
    /* The kernel would arm a one-shot that has fired, so that one fires again, with our data. */
    const struct epoll_event spent = {EPOLLIN | EPOLLOUT | EPOLLONESHOT,
                                      {.u64 = tag_of(TAG_EVENTFD)}};
    struct epoll_event event =
        item->events ? (struct epoll_event){item->events, item->data} : spent;
    REAL(epoll_ctl)
    (set->fd, item->is_member ? EPOLL_CTL_MOD : EPOLL_CTL_DEL, connection->fd, &event);
    descriptors[connection->fd].tcp.membership =
        (struct membership){item->is_member ? set : NULL, event};
    item->events = 0;
    epoll_item_arm(connection, 0);
    list_remove(&item->node);
    set->item_count--;
    item->set = NULL;
    pthread_mutex_unlock(&set->lock);
}

/* Returns 1 unless the kernel's entry in `set` is ours, and then needs no system call. */
static int control_item(struct epoll_set *set, struct connection *connection, int operation,
                        const struct epoll_event *event)
{
    const bool was_inside = local_lock(&set->lock);
    int result = 0;
    if (connection->item.set != set)
        result = 1;
    else if (connection->item.is_member == (operation == EPOLL_CTL_ADD))
        result = operation == EPOLL_CTL_ADD ? -EEXIST : -ENOENT;
    else
        set_events(set, connection, operation == EPOLL_CTL_DEL ? NULL : event);
    local_unlock(&set->lock, was_inside);
    return result;
}

static int control_kernel(int set_fd, struct epoll_set *set, int operation, int fd,
                          struct epoll_event *event)
{
    struct tcp_socket *tcp = &descriptors[fd].tcp;
    if (REAL(epoll_ctl)(set_fd, operation, fd, event) < 0)
        return -errno;
    if (operation == EPOLL_CTL_DEL)
        forget_membership(tcp, set);
    else
        *(tcp->membership.set && tcp->membership.set != set ? &tcp->second : &tcp->membership) =
            (struct membership){set, *event};
    return 0;
}

/* Takes the channel away, for now or for good, if this call leaves no room for one. */
static void check_membership(const struct epoll_set *set, int fd, const struct epoll_event *event)
{
    const struct connection *connection = connection_of(fd);
    const struct tcp_socket *tcp = &descriptors[fd].tcp;
    const struct epoll_set *present =
        connection && connection->item.is_member && connection->item.set ? connection->item.set
                                                                         : tcp->membership.set;
    if (!set || set->is_plain || (event->events & EPOLLEXCLUSIVE) || tcp->second.set)
        WITH_TABLE(socket_abandon(fd, CONNECTION_EPOLL));
    else if (present && present != set)
        WITH_TABLE(sockets_hand_over(fd, fd, NULL));
}

static int control_channel(int set_fd, struct epoll_set *set, int operation, int fd,
                           struct epoll_event *event)
{
    struct connection *connection = connection_of(fd);
    int result = connection ? control_item(set, connection, operation, event) : 1;
    if (result <= 0)
        return result;
    if (!connection)
        return control_kernel(set_fd, set, operation, fd, event);
    const struct membership *membership = &descriptors[fd].tcp.membership;
    if (operation != EPOLL_CTL_ADD && membership->set != set)
        return control_kernel(set_fd, set, operation, fd, event);
    epoll_item_release(connection);
    if (membership->set && membership->set != set) {
        sockets_hand_over(fd, fd, NULL);
        return control_kernel(set_fd, set, operation, fd, event);
    }
    if (operation == (membership->set ? EPOLL_CTL_MOD : EPOLL_CTL_ADD)) {
        if (take_entry(connection, operation, &(struct membership){set, *event}))
            return 0;
        socket_abandon(fd, CONNECTION_NO_RESOURCES);
    }
    return control_kernel(set_fd, set, operation, fd, event);
}

int epoll_set_control(int set_fd, int operation, int fd, struct epoll_event *event)
{
    struct epoll_set *set = descriptor_kind(set_fd) == KIND_EPOLL ? descriptors[set_fd].set : NULL;
    const bool is_valid = operation == EPOLL_CTL_DEL ||
                          (event && (operation == EPOLL_CTL_ADD || operation == EPOLL_CTL_MOD));
    if (is_valid && operation == EPOLL_CTL_ADD)
        check_membership(set, fd, event);
    if (!is_valid || !set || !descriptor_is_tcp(fd))
        return or_errno(REAL(epoll_ctl)(set_fd, operation, fd, event));
    descriptor_record_poll(fd, POLLIN | POLLOUT);
    struct connection *connection = connection_of(fd);
    int result = connection ? control_item(set, connection, operation, event) : 1;
    if (result <= 0)
        return result;

    set->has_had_members = true;
    descriptor_count_call(fd, CONTROLLING, 1);
    if (!connection_of(fd))
        result = control_kernel(set_fd, set, operation, fd, event);
    descriptor_count_call(fd, CONTROLLING, -1);
    if (!connection_of(fd) && result <= 0)
        return result;
    table_lock();
    if (result > 0)
        result = control_channel(set_fd, set, operation, fd, event);
    else if (connection_of(fd))
        epoll_item_adopt(connection_of(fd));
    table_unlock();
    return result;
}
