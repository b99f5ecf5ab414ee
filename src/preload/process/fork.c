/*
 * Keeps a child away from its parent's stack. Rings are shared memory, so one poll in the child
 * would wreck the parent's streams. The child starts with no stack, and with orphans for sockets.
 */
#include "preload/process/fork.h"

#include <sys/mman.h>
#include <unistd.h>

#include "preload/ending.h"
#include "preload/fd/call.h"
#include "preload/fd/table.h"
#include "preload/frame/stack.h"
#include "preload/memory/heap.h"
#include "preload/memory/own_ranges.h"
#include "preload/thread/background.h"
#include "preload/thread/sleep.h"
#include "preload/thread/thread.h"

/* The process whose memory this is. It comes to lie in a page that any fork wipes. */
static pid_t unwiped = -1;
static pid_t *owner = &unwiped;

static _Thread_local bool entered_to_fork;

static void become_child(void)
{
    *owner = getpid();
    lock_after_fork();
    sleepers_after_fork();
    background_after_fork();
    requests_after_fork();
    sockets_after_fork();
    files_after_fork();
    links_forget();
    descriptors_disown();
}

void fork_notice(void)
{
    if (*owner)
        return;
    /* Another thread may have been in the midst of either. */
    heap_forget();
    own_ranges_give_up();
    become_child();
}

bool thread_is_vfork_child(void)
{
    return *owner > 0 && *owner != getpid();
}

static void before(void)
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

void fork_prepare_for(void)
{
    pid_t *page =
        REAL(mmap)(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unwiped = getpid();
    if (page != MAP_FAILED) {
        madvise(page, sizeof *page, MADV_WIPEONFORK);
        *page = unwiped;
        owner = page;
    }
    pthread_atfork(before, in_parent, in_child);
}
