/*
 * The process is made by the bare system call, because the program's fork handlers must not run and
 * libc's locks may be held for ever. So it uses no part of libc that locks or allocates. An
 * intermediate process ends at once, so that a program which goes on after exec() has no new child.
 */
#include "preload/process/linger.h"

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
#include "preload/fd/table.h"
#include "preload/launch/settings.h"
#include "preload/libc.h"
#include "preload/memory/own_ranges.h"
#include "preload/process/drain.h"
#include "preload/process/linger_offer.h"
#include "preload/process/proc_stat.h"
#include "preload/process/stats_file.h"
#include "preload/sockets/links.h"
#include "preload/thread/drive.h"
#include "preload/thread/thread.h"

#define NAME "sheaf-linger"
#define STACK_SIZE (512 * KIB)

struct start {
    int control[2]; /* the program's end, and the new process's */
    pid_t program;
};

static bool was_asked_to_stop;
static struct linger_offer *offers[SETTINGS_LINKS_MAX];

__attribute__((constructor)) static void record_loaded_objects(void)
{
    if (settings_get()->spec_count)
        own_ranges_init();
}

static _Noreturn void end(int status)
{
    for (;;)
        REAL(syscall)(SYS_exit_group, status);
}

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
static void detach_from_program(void)
{
    setsid();
    for (int number = 1; number < NSIG; number++) {
        REAL(sigaction)(number, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
        REAL(sigaction)(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    }
    descriptors_close_all_but_private();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        open("/dev/null", O_RDWR);
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

/* Without a new name, a script that waits for the program's name to go would wait for us. */
static void set_process_name(pid_t program)
{
    prctl(PR_SET_NAME, NAME);
    struct proc_stat proc_stat;
    if (!proc_stat_read(&proc_stat) || proc_stat.arguments_end <= proc_stat.arguments)
        return;
    const size_t size = (size_t)(proc_stat.arguments_end - proc_stat.arguments);
    memset(proc_stat.arguments, 0, size);
    /* If the last byte is not 0, Linux shows only the first string. */
    if ((size_t)snprintf(proc_stat.arguments, size, NAME " %d", program) + 1 < size)
        proc_stat.arguments[size - 1] = ' ';
    own_ranges_add(proc_stat.arguments, size);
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

static void unmap_program(void)
{
    const char *stats_path = settings_get()->stats_path;
    own_ranges_add(stats_path, strlen(stats_path) + 1);
    requests_each_buffer(own_ranges_add);
    own_ranges_unmap_rest();
}

static void offer_links(void)
{
    const struct settings *settings = settings_get();
    for (size_t i = 0; i < settings->spec_count; i++)
        offers[i] = linger_offer_new(links_at(i), settings->specs[i]);
}

/* Returns whether other processes use the links. */
static bool update_offers(void)
{
    bool in_use = false;
    for (size_t i = 0; i < SETTINGS_LINKS_MAX; i++)
        in_use |= offers[i] && linger_offer_update(offers[i]);
    return in_use;
}

static bool deliver(void)
{
    uint64_t bytes = 0;
    while (drain_is_pending(&bytes) && !was_asked_to_stop) {
        update_offers();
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
    while (update_offers() || (!was_asked_to_stop && drain_is_pending(&bytes))) {
        drain_run(NEVER);
        drain_is_pending(&bytes);
    }
}

static _Noreturn void linger(const struct start *start)
{
    const int control = start->control[1];
    close(start->control[0]);
    detach_from_program();
    set_process_name(start->program);
    send_byte(control);
    if (receive_byte(control))
        end(EXIT_SUCCESS);

    drain_abandon_program();
    sheaf_loop_run(process_loop, 0);
    listen_for_stop();
    offer_links();
    links_take_over();
    if (chdir("/") < 0)
        errno = 0; /* the folder stays in use, and nothing else comes of it */
    unmap_program();
    close(control);

    const bool delivered = deliver();
    serve_others();
    links_close();
    end(delivered ? EXIT_SUCCESS : EXIT_FAILURE);
}

/* ---- Starting it ---- */

/* It runs in the program's memory, while the calling thread waits. */
static int run_intermediate(void *argument)
{
    const struct start start = *(const struct start *)argument;
    if (REAL(syscall)(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0)
        linger(&start);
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

int linger_start(void)
{
    struct start start = {.program = getpid()};
    /* When the first process of a namespace ends, the kernel kills all others in it. */
    if (start.program == 1)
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

static void wait_for_end_of_file(int control)
{
    receive_byte(control);
    close(control);
}

void linger_commit(int control)
{
    REAL(shutdown)(control, SHUT_WR);
    wait_for_end_of_file(control);
}

void linger_cancel(int control)
{
    send_byte(control);
    wait_for_end_of_file(control);
}
