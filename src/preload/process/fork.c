/*
 * Keeps the child of a fork away from its parent's stack. Rings are shared memory, so one poll in
 * the child would corrupt the parent's streams. The child starts with no stack, and the sockets
 * that it inherits are unusable.
 */
#include "preload/aio/request.h"
#include "preload/fd/table.h"
#include "preload/launch/settings.h"
#include "preload/memory/heap.h"
#include "preload/memory/mappings.h"
#include "preload/sockets/links.h"
#include "preload/thread/entry.h"
#include "preload/thread/thread.h"

static _Thread_local bool entered_to_fork;

static void become_child(void)
{
    threads_after_fork();
    requests_after_fork();
    links_forget();
    descriptors_disown();
}

/* The fork did not take the lock, so the heap or the ranges may be half changed. */
static void become_child_without_handlers(void)
{
    heap_forget();
    own_ranges_give_up();
    become_child();
}

static void before_fork(void)
{
    entered_to_fork = !preload_is_inside();
    if (entered_to_fork)
        preload_enter();
}

static void in_parent(void)
{
    if (entered_to_fork)
        preload_leave();
}

static void in_child(void)
{
    become_child();
    if (entered_to_fork) {
        lock_take();
        preload_leave();
    }
}

__attribute__((constructor)) static void install_fork_handlers(void)
{
    if (!settings_get()->spec_count)
        return;
    threads_detect_forks(become_child_without_handlers);
    pthread_atfork(before_fork, in_parent, in_child);
}
