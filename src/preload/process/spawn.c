/*
 * No code of ours runs between posix_spawn()'s fork and its exec. So the listeners are replaced
 * beforehand, in a thread that has a descriptor table of its own and then makes the call.
 */
#include "preload/process/spawn.h"

#include <fcntl.h>
#include <linux/close_range.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/process/handover.h"
#include "preload/shared/label.h"
#include "preload/shared/shared.h"
#include "preload/thread/entry.h"

#define NOTES_MAX 64U /* beyond these, the oldest is forgotten */

/* File actions cannot be read back, so these are the listeners that they duplicate. */
static struct {
    const void *_Atomic actions;
    atomic_int fd;
} notes[NOTES_MAX];
static atomic_uint note_count;

struct job {
    launch_starter *start;
    struct launch launch;
    char *const *environment;
    bool has_run;
    int result;
};

static bool is_listener(int fd)
{
    return descriptor_is_shared(fd) && label_read_peer(fd).kind == LABEL_LISTENING;
}

/* The program is about to use a socket that is named like this. */
EXPORT int posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t *actions, int fd, int to)
{
    if (descriptor_is_socket(fd) || descriptor_kind(fd) == DESCRIPTOR_INHERITED)
        handover_if_possible();
    if (is_listener(fd)) {
        const unsigned index = note_count++ % NOTES_MAX;
        notes[index].fd = fd;
        notes[index].actions = actions;
    }
    return REAL(posix_spawn_file_actions_adddup2)(actions, fd, to);
}

EXPORT int posix_spawn_file_actions_destroy(posix_spawn_file_actions_t *actions)
{
    for (size_t i = 0; i < NOTES_MAX; i++) {
        if (notes[i].actions == actions)
            notes[i].actions = NULL;
    }
    return REAL(posix_spawn_file_actions_destroy)(actions);
}

static bool is_passed(const struct launch *launch, int fd)
{
    for (size_t i = 0; launch->actions && i < NOTES_MAX; i++) {
        if (notes[i].actions == launch->actions && notes[i].fd == fd)
            return true;
    }
    return REAL(fcntl)(fd, F_GETFD) == 0;
}

/* Returns the first listener from `fd` on that the new program gets, or -1. */
static int next_listener(const struct launch *launch, int fd)
{
    for (; fd < descriptors_end(); fd++) {
        if (descriptor_is_shared(fd) && is_passed(launch, fd) && is_listener(fd))
            return fd;
    }
    return -1;
}

/* Containers often forbid unshare(), and closing no descriptor has the same effect. */
static void *run_job(void *argument)
{
    struct job *job = argument;
    if (REAL(syscall)(SYS_close_range, ~0U, ~0U, CLOSE_RANGE_UNSHARE) < 0)
        return NULL;
    for (int fd = -1; (fd = next_listener(&job->launch, fd + 1)) >= 0;)
        shared_lend_listener(fd);
    job->result = job->start(&job->launch, job->environment);
    job->has_run = true;
    return NULL;
}

/* The thread takes no signals, and the new program must have the caller's mask all the same. */
static void run_in_thread(struct job *job)
{
    posix_spawnattr_t attributes;
    sigset_t mask;
    short flags = 0;
    if (job->launch.attributes)
        attributes = *job->launch.attributes;
    else
        posix_spawnattr_init(&attributes);
    posix_spawnattr_getflags(&attributes, &flags);
    thread_block_signals(&mask);
    if (!(flags & POSIX_SPAWN_SETSIGMASK))
        posix_spawnattr_setsigmask(&attributes, &mask);
    posix_spawnattr_setflags(&attributes, (short)(flags | POSIX_SPAWN_SETSIGMASK));
    job->launch.attributes = &attributes;
    int cancel_state = 0;
    pthread_t thread;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    if (pthread_create(&thread, NULL, run_job, job) == 0)
        pthread_join(thread, NULL);
    job->launch.attributes = NULL;
    pthread_setcancelstate(cancel_state, NULL);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
}

int spawn_with_kernels_listeners(launch_starter *start, const struct launch *launch,
                                 char *const *environment)
{
    if (next_listener(launch, 0) < 0)
        return start(launch, environment);
    struct job job = {.start = start, .launch = *launch, .environment = environment};
    if (!shared_has_filter && !preload_is_inside() && !thread_is_vfork_child())
        run_in_thread(&job);
    if (job.has_run)
        return job.result;
    shared_report_listener();
    return start(launch, environment);
}
