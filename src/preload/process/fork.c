#include "preload/process/fork.h"

#include <fcntl.h>
#include <unistd.h>

#include "preload/aio/request.h"
#include "preload/fd/holders.h"
#include "preload/fd/table.h"
#include "preload/launch/settings.h"
#include "preload/memory/heap.h"
#include "preload/memory/mappings.h"
#include "preload/process/handover.h"
#include "preload/shared/client.h"
#include "preload/shared/rendezvous.h"
#include "preload/shared/shared.h"
#include "preload/sockets/links.h"
#include "preload/thread/entry.h"
#include "preload/thread/thread.h"

static _Thread_local bool entered_to_fork;
static _Thread_local int childs_channel = -1;

static void become_child(void)
{
    threads_after_fork();
    requests_after_fork();
    links_forget();
    client_set(-1);
    descriptors_disown();
}

/* The fork did not take the lock, so the heap or the ranges may be half changed. */
static void become_child_without_handlers(void)
{
    heap_forget();
    own_ranges_give_up();
    shared_ranges_forget();
    become_child();
}

static void before_fork(void)
{
    entered_to_fork = !preload_is_inside();
    if (entered_to_fork) {
        preload_enter();
        holders_prepare_fork();
    }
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

/* In a new network namespace the child could not find the stack's process, so it gets a channel. */
void fork_begin(bool has_own_network)
{
    if (has_own_network && !shared_has_filter) {
        handover_if_possible();
        childs_channel = rendezvous_connect();
    }
    before_fork();
}

long fork_end(long result)
{
    const int saved = errno;
    const int channel = childs_channel;
    childs_channel = -1;
    (result == 0 ? in_child : in_parent)();
    if (channel >= 0 && result == 0) {
        preload_enter();
        client_set(descriptor_hide(channel));
        preload_leave();
    } else if (channel >= 0) {
        REAL(close)(channel);
    }
    errno = saved;
    return result;
}

__attribute__((constructor)) static void install_fork_handlers(void)
{
    if (!settings_get()->spec_count)
        return;
    threads_detect_forks(become_child_without_handlers);
    pthread_atfork(before_fork, in_parent, in_child);
}

/* libc's own parent would end without our _exit(), and take the stack with it. */
EXPORT int daemon(int keeps_folder, int keeps_streams)
{
    const pid_t child = fork();
    if (child > 0)
        _exit(0);
    if (child < 0 || setsid() < 0 || (!keeps_folder && chdir("/") < 0))
        return -1;
    if (keeps_streams)
        return 0;
    const int null = open("/dev/null", O_RDWR);
    if (null < 0)
        return -1;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    if (null > STDERR_FILENO)
        close(null);
    return 0;
}

pid_t _Fork(void); /* NOLINT(readability-redundant-declaration): older libcs lack it */

EXPORT pid_t _Fork(void)
{
    fork_begin(false);
    return (pid_t)fork_end(REAL(_Fork)());
}
