/*
 * Moves the stack into a process of its own. While programs hold its sockets it serves them, and is
 * called sheaf-stack. After that it is called sheaf-linger, and delivers what they wrote, as the
 * kernel would.
 *
 * The process is made by the bare system call, because the program's fork handlers must not run and
 * libc's locks may be held for ever. So it uses no part of libc that locks or allocates. An
 * intermediate process ends at once, so that a program which goes on after exec() has no new child.
 */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "os/internal_fd.h"
#include "preload/aio/request.h"
#include "preload/fd/holders.h"
#include "preload/fd/table.h"
#include "preload/launch/settings.h"
#include "preload/libc.h"
#include "preload/memory/heap.h"
#include "preload/memory/mappings.h"
#include "preload/process/drain.h"
#include "preload/process/offers.h"
#include "preload/process/privileges.h"
#include "preload/process/proc_stat.h"
#include "preload/process/standby.h"
#include "preload/process/stats_file.h"
#include "preload/relay/server.h"
#include "preload/shared/rendezvous.h"
#include "preload/sockets/links.h"
#include "preload/sockets/socket.h"
#include "preload/thread/drive.h"
#include "preload/thread/entry.h"
#include "preload/thread/thread.h"

#define LINGER_NAME "sheaf-linger"
#define SERVER_NAME "sheaf-stack"
#define STACK_SIZE (512 * KIB)

struct start {
    int control[2]; /* the program's end, and the new process's */
    int channel[2]; /* likewise, or -1 if the program is ending */
    pid_t program;
};

static bool was_asked_to_stop;

static bool receive_byte(int fd)
{
    char byte = 0;
    ssize_t count = 0;
    while ((count = read(fd, &byte, 1)) < 0 && errno == EINTR)
        continue;
    return count == 1;
}

static void send_byte(int fd)
{
    REAL(send)(fd, "", 1, MSG_NOSIGNAL);
}

/* ---- The new process ---- */

/* Signals stay blocked. Ignoring each drops those that were meant for the program's group. */
static void drop_pending_signals(void)
{
    for (int number = 1; number < NSIG; number++) {
        REAL(sigaction)(number, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
        REAL(sigaction)(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    }
}

static void detach_from_program(void)
{
    setsid();
    drop_pending_signals();
    descriptors_close_all_but_private();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        open("/dev/null", O_RDWR);
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

/* Without a new name, a script that waits for the program's name to go would wait for us. */
static void set_process_name(const char *name, pid_t program)
{
    prctl(PR_SET_NAME, name);
    const uintptr_t start = proc_stat_read(PROC_STAT_ARGUMENTS);
    const uintptr_t past = proc_stat_read(PROC_STAT_ARGUMENTS_END);
    if (!start || past <= start)
        return;
    char *arguments = (char *)start; /* NOLINT(performance-no-int-to-ptr) */
    const size_t size = past - start;
    memset(arguments, 0, size);
    /* If the last byte is not 0, Linux shows only the first string. */
    if ((size_t)snprintf(arguments, size, "%s %d", name, program) + 1 < size)
        arguments[size - 1] = ' ';
    own_ranges_add(arguments, size);
}

static void on_signal(int fd, unsigned events, void *context)
{
    (void)events;
    (void)context;
    struct signalfd_siginfo details;
    was_asked_to_stop |= read(fd, &details, sizeof details) > 0;
}

static void listen_for_stop(void)
{
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    struct sheaf_watch *watch = NULL;
    const int fd = internal_fd(signalfd(-1, &stops, SFD_NONBLOCK));
    if (fd < 0 || sheaf_watch_new(process_loop, fd, SHEAF_READABLE, on_signal, NULL, &watch) < 0)
        pthread_sigmask(SIG_UNBLOCK, &stops, NULL);
}

static bool deliver(void)
{
    uint64_t bytes = 0;
    while (drain_is_pending(&bytes) && !was_asked_to_stop) {
        offers_update();
        drain_run(NEVER);
    }
    if (was_asked_to_stop)
        drain_give_up();
    stats_file_update();
    return !was_asked_to_stop && !links_take_losses();
}

static void serve_others(void)
{
    uint64_t bytes = 0;
    while (offers_update() || (!was_asked_to_stop && drain_is_pending(&bytes))) {
        drain_run(NEVER);
        drain_is_pending(&bytes);
    }
}

static void leave_program_behind(void)
{
    const struct settings *settings = settings_get();
    const char *last = settings->specs[settings->spec_count - 1];
    if (chdir("/") < 0)
        errno = 0; /* the folder stays in use, and nothing else comes of it */
    own_ranges_add(settings->entry, (size_t)(last - settings->entry) + strlen(last) + 1);
    own_ranges_add(threads_fork_page(), sizeof(pid_t));
    requests_each_buffer(own_ranges_add);
    own_ranges_unmap_rest();
}

/* A signal that stops all processes of a service is not for this one, which the others still need.
 */
static void serve_programs(const struct start *start)
{
    drive_stack();
    leave_program_behind();
    close(start->control[1]);
    server_run(start->channel[1]);
    drop_pending_signals();
    set_process_name(LINGER_NAME, start->program);
    drain_abandon_program();
    drain_briefly();
    stats_file_write();
}

/* Returns the exit status. A _Noreturn call on this stack would have AddressSanitizer warn. */
static int linger(const struct start *start)
{
    const int control = start->control[1];
    const bool serves = start->channel[1] >= 0;
    close(start->control[0]);
    rendezvous_set_handler(NULL);
    if (serves) {
        close(start->channel[0]);
        threads_after_fork();
        lock_take();
        heap_avoid_libc();
        requests_abandon();
        holders_watch_all();
        sockets_take_over();
    }
    detach_from_program();
    set_process_name(serves ? SERVER_NAME : LINGER_NAME, start->program);
    if (serves)
        privileges_drop();
    send_byte(control);
    if (receive_byte(control))
        return EXIT_SUCCESS;

    links_take_over();
    if (serves)
        serve_programs(start);
    drain_abandon_program();
    sheaf_loop_run(process_loop, 0);
    listen_for_stop();
    offers_start();
    links_retire();
    if (!serves) {
        leave_program_behind();
        close(control);
    }

    uint64_t bytes = 0;
    if (drain_is_pending(&bytes))
        server_release_last();
    const bool delivered = deliver();
    serve_others();
    links_close();
    return delivered ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* ---- Starting it ---- */

/* It runs in the program's memory, while the calling thread waits. */
static int run_intermediate(void *argument)
{
    const struct start start = *(const struct start *)argument;
    if (REAL(syscall)(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0)
        REAL(syscall)(SYS_exit_group, linger(&start));
    return 0;
}

/* The intermediate process raises no SIGCHLD, and the program's wait() does not see it. */
static int fork_twice(struct start *start)
{
    uint8_t *stack =
        mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack == MAP_FAILED)
        return -errno;
    sigset_t before;
    int is_subreaper = 0;
    thread_block_signals(&before);
    prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
    if (is_subreaper)
        prctl(PR_SET_CHILD_SUBREAPER, 0);
    const pid_t child = clone(run_intermediate, stack + STACK_SIZE, CLONE_VM | CLONE_VFORK, start);
    const int error = child < 0 ? -errno : 0;
    if (child > 0)
        waitpid(child, NULL, (int)__WCLONE);
    if (is_subreaper)
        prctl(PR_SET_CHILD_SUBREAPER, 1);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    munmap(stack, STACK_SIZE);
    return error;
}

static void inherit_buffer(const void *start, size_t length)
{
    const size_t lead = (uintptr_t)start % (size_t)getpagesize();
    madvise((char *)start - lead, lead + length, MADV_DOFORK);
    madvise((char *)start - lead, lead + length, MADV_KEEPONFORK);
}

int linger_start(int own_end, int its_end)
{
    struct start start = {.channel = {own_end, its_end}, .program = standby_program_id()};
    /* When the first process of a namespace ends, the kernel kills all others in it. */
    if (start.program == 1 && its_end < 0)
        return -ESRCH;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, start.control) < 0)
        return -errno;
    for (size_t i = 0; i < ARRAY_LENGTH(start.control); i++)
        start.control[i] = internal_fd(start.control[i]);
    requests_each_buffer(inherit_buffer);
    int error = fork_twice(&start);
    close(start.control[1]);
    if (!error && !receive_byte(start.control[0]))
        error = -EAGAIN;
    if (error)
        close(start.control[0]);
    return error ? error : start.control[0];
}

void linger_finish(int control, bool commits)
{
    if (commits)
        REAL(shutdown)(control, SHUT_WR);
    else
        send_byte(control);
    receive_byte(control);
    close(control);
}
