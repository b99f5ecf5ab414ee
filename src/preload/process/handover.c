#include "preload/process/handover.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "preload/aio/request.h"
#include "preload/fd/holders.h"
#include "preload/fd/log.h"
#include "preload/launch/settings.h"
#include "preload/process/drain.h"
#include "preload/process/standby.h"
#include "preload/shared/client.h"
#include "preload/shared/rendezvous.h"
#include "preload/shared/shared.h"
#include "preload/sockets/links.h"
#include "preload/sockets/socket.h"
#include "preload/thread/drive.h"
#include "preload/thread/entry.h"
#include "preload/wait/epoll.h"

static bool may_enter(void)
{
    return descriptors_end() && !preload_is_inside() && !thread_is_vfork_child();
}

/* To the new process, this one is just another that holds placeholders. */
static int move_stack(void)
{
    int ends[2];
    int error = holders_prepare_fork();
    if (error || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return error ? error : -errno;
    const int own = descriptor_hide(ends[0]);
    const int theirs = descriptor_hide(ends[1]);
    sockets_withdraw_reads();
    requests_withdraw();
    standby_stop();
    const int control = linger_start(own, theirs);
    close(theirs);
    if (control < 0) {
        close(own);
        return control;
    }
    linger_finish(control, true);
    links_forget();
    client_set(own);
    return 0;
}

static void claim_own_sockets(void)
{
    for (int fd = 0; fd < descriptors_end(); fd++) {
        if (descriptor_kind(fd) != DESCRIPTOR_SOCKET)
            continue;
        struct file *file = descriptor_file(fd);
        options_report_ending(socket_of(file));
        const int shared = shared_claim(fd);
        file_hold(file); /* for ever, since freeing it would touch the stack */
        file->returned_fd = fd;
        descriptors_return(file, shared,
                           shared < 0 ? DESCRIPTOR_INHERITED : shared_kind_of(shared));
        if (shared < 0)
            descriptor_mark(fd);
        else
            REAL(close)(shared);
    }
    epoll_sets_to_kernel();
    shared_catch_up();
}

static bool is_still_needed(int fd)
{
    return client_uses(fd) || sleepers_use(fd);
}

static int move_stack_and_follow(void)
{
    const int error = move_stack();
    if (!error)
        claim_own_sockets();
    requests_resume(!error);
    if (error)
        return log_error(error,
                         "a second process cannot use the links, because no sheaf-stack process "
                         "can be started: %s; check the limits in 'ulimit -a'",
                         strerror(-error));
    files_forget();
    descriptors_close_private(is_still_needed);
    signals_catch_fatal(CATCH_NONE);
    background_stop();
    return 0;
}

int handover_now(void)
{
    const int error = process_stack ? move_stack_and_follow() : 0;
    return error ? error : shared_claim_inherited();
}

void handover_if_possible(void)
{
    if (may_enter())
        (void)RUN_INSIDE(handover_now());
}

/* The stack keeps its numbers in many places, so it moves out with all of them. */
static int vacate(int fd)
{
    const int error = process_stack && !sleepers_use(fd) ? move_stack_and_follow() : 0;
    sleepers_give_up(fd);
    if (!client_uses(fd))
        return error;
    const int moved = descriptor_hide(REAL(fcntl)(fd, F_DUPFD_CLOEXEC, 0));
    if (moved < 0)
        return -errno;
    client_set(moved);
    return 0;
}

/* ---- When another process asks ---- */

static void refuse_waiting(int error)
{
    for (int fd; error && (fd = rendezvous_accept()) >= 0;) {
        rendezvous_answer(fd, error);
        close(fd);
    }
}

static void *move_for_others(void *unused)
{
    preload_enter();
    if (process_stack && rendezvous_has_waiting())
        refuse_waiting(handover_now());
    preload_leave();
    return unused;
}

/* The stack cannot be forked in the midst of a round, so a thread waits for the lock. */
static void on_second_process(void)
{
    refuse_waiting(thread_start(NULL, move_for_others, NULL));
}

__attribute__((constructor(102))) static void install_handover(void)
{
    descriptors_set_share_hook(handover_now);
    descriptors_set_vacate_hook(vacate);
    rendezvous_set_handler(on_second_process);
}

/* ---- When this process starts another program, or ends ---- */

static bool any_survives_exec(void)
{
    for (int fd = 0; fd < descriptors_end(); fd++) {
        if (descriptor_is_socket(fd) && REAL(fcntl)(fd, F_GETFD) == 0)
            return true;
    }
    return false;
}

/*
 * For a process that is ending: closes the placeholders that a child may have, and returns whether
 * any child does. The sockets stay open for the drain.
 */
static bool others_hold_sockets(void)
{
    for (int fd = 0; fd < descriptors_end(); fd++) {
        struct file *file = descriptor_kind(fd) == DESCRIPTOR_SOCKET ? descriptor_file(fd) : NULL;
        if (file && file->fork_count != file_fork_count) {
            file_hold(file);
            close(fd);
        }
    }
    holders_watch_all();
    return holders_check();
}

void handover_before_spawn(bool joins_run)
{
    if (!may_enter())
        return;
    preload_enter();
    holders_prepare_fork();
    if (!joins_run && any_survives_exec())
        handover_now();
    preload_leave();
}

static bool any_may_be_held(void)
{
    LIST_EACH (node, &open_files) {
        if (file_at(node)->fork_count != file_fork_count)
            return true;
    }
    return false;
}

/* The parent of a vfork() could not prepare its placeholders, so those that stay are claimed. */
void handover_before_exec(bool joins_run)
{
    if (may_enter() && process_stack) {
        preload_enter();
        if (process_stack && (any_survives_exec() || any_may_be_held()))
            handover_now();
        preload_leave();
    }
    if (descriptors_end() && (!joins_run || (process_stack && thread_is_vfork_child())))
        shared_prepare_exec(joins_run);
}

/* Other threads may still run, so they get a socket on which nothing ever happens. */
static void close_shared_sockets(void)
{
    int silent[2] = {-1, -1};
    for (int fd = 0; fd < descriptors_end(); fd++) {
        if (!descriptor_is_shared(fd))
            continue;
        if (silent[0] < 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, silent) < 0)
            return;
        REAL(dup2)(silent[0], fd);
        descriptor_set_foreign(fd, DESCRIPTOR_KERNEL);
    }
    if (silent[0] >= 0)
        client_open();
}

void handover_at_exit(void)
{
    if (shared_has_filter || !may_enter())
        return;
    preload_enter();
    if (process_stack && others_hold_sockets()) {
        requests_abandon();
        move_stack_and_follow();
    }
    if (!process_stack) {
        close_shared_sockets();
        /* It may have long to wait, and must then hear the signals that tell it to give up. */
        if (getpid() == 1 && client_is_open())
            signals_catch_fatal(CATCH_ALL);
        client_finish();
    }
    preload_leave();
}
