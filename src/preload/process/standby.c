/*
 * Starts the standby, and has it wait for the program's death.
 *
 * Until then it shares the background thread's errno and libc's record of that thread. So it makes
 * only bare system calls, and none that is expected to fail.
 *
 * Its first thread starts a second and ends. Linux takes a process's command line and memory use
 * from the first thread, so `pidof`, `pkill -f` and `ps` do not find the program twice. It raises
 * no SIGCHLD, which also hides it from wait().
 */
#include "preload/process/standby.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "config/linger_link.h"
#include "preload/fd/mirror.h"
#include "preload/fd/table.h"
#include "preload/launch/settings.h"
#include "preload/libc.h"
#include "preload/thread/drive.h"

#define NAME "sheaf-standby"
#define STACK_SIZE (256 * KIB)
#define FIRST_STACK_SIZE (32 * KIB)
#define BACKLOG 64
/* How long a dying program may take from closing its descriptors to being gone. */
#define DEATH_SECONDS_MAX 1

/* The sanitizer keeps its state in thread-local storage. */
#define UNSANITIZED __attribute__((no_sanitize("address")))

/* The standby's own descriptors. */
enum {
    OWN_CONTROL, /* brings the changes of mirror.h */
    OWN_PROGRAM, /* a pidfd */
    OWN_STATUS,  /* the program's in /proc, if that is there; never ready */
    OWN_LISTENERS,
    OWN_COUNT = OWN_LISTENERS + SETTINGS_LINKS_MAX
};

static struct {
    pid_t program; /* whose standby this is; the child of a fork has none */
    pid_t id;
    int control; /* the program's end */
    bool is_running;
    bool has_taken_over;
    bool expects_death;
    struct pollfd own[OWN_COUNT];
} standby;

/* They depend on the user and the root folder, and the next program will have the first ones. */
static struct sockaddr_un listener_names[SETTINGS_LINKS_MAX];

static alignas(max_align_t) uint8_t stack[STACK_SIZE];

/* ---- Waiting ---- */

UNSANITIZED static bool apply_change(void)
{
    struct mirror_change change;
    if (!mirror_receive(standby.own[OWN_CONTROL].fd, &change))
        return false;
    if (change.copy == change.number)
        return true;
    if (change.copy < 0)
        return REAL(syscall)(SYS_close, change.number) == 0;
    for (size_t i = 0; i < OWN_COUNT; i++) {
        if (standby.own[i].fd == change.number)
            standby.own[i].fd = (int)REAL(syscall)(SYS_dup, change.number);
    }
    return REAL(syscall)(SYS_dup3, change.copy, change.number, 0) >= 0 &&
           REAL(syscall)(SYS_close, change.copy) == 0;
}

/* A negative time means no limit. */
UNSANITIZED static bool wait_for(struct pollfd *polled, size_t count, time_t seconds)
{
    struct timespec time = {.tv_sec = seconds};
    return REAL(syscall)(SYS_ppoll, polled, count, seconds < 0 ? NULL : &time, NULL, 0) > 0;
}

/* kill() returns before its victim has run, and a script may start the next program at once. */
UNSANITIZED static bool program_is_killed(void)
{
    static const char field[] = "\nShdPnd:";
    char text[4 * KIB];
    const int fd = standby.own[OWN_STATUS].fd;
    const long length = fd < 0 ? 0 : REAL(syscall)(SYS_pread64, fd, text, sizeof text - 1, 0);
    if (length < 0)
        return true;
    text[length] = '\0';
    const char *pending = strstr(text, field);
    return pending && strtoull(pending + strlen(field), NULL, 16) >> (SIGKILL - 1) & 1;
}

/* Returns false if the program lives on without us, as after an exec that bypassed libc. */
UNSANITIZED static bool wait_for_death(void)
{
    struct pollfd *const own = standby.own;
    while (wait_for(own, OWN_COUNT, -1)) {
        if (own[OWN_CONTROL].revents) {
            if (!apply_change())
                return wait_for(&own[OWN_PROGRAM], 1, DEATH_SECONDS_MAX);
        } else if (own[OWN_PROGRAM].revents) {
            if (!wait_for(&own[OWN_CONTROL], 1, 0))
                return true;
        } else if (program_is_killed()) {
            wait_for(own, OWN_STATUS, -1);
        } else {
            /* Whoever wants a link of a living program has nothing to wait for. */
            for (size_t i = OWN_LISTENERS; i < OWN_COUNT; i++) {
                if (own[i].revents)
                    REAL(syscall)(SYS_close, REAL(syscall)(SYS_accept4, own[i].fd, NULL, NULL, 0));
            }
        }
    }
    return false;
}

UNSANITIZED static int run(void *unused)
{
    (void)unused;
    if (!wait_for_death() || mirror_has_failed())
        return EXIT_FAILURE;
    standby.has_taken_over = true;
    takeover_run(lock_is_free() || standby.expects_death);
    return EXIT_SUCCESS;
}

/* ---- Starting ---- */

static void close_programs_descriptors(void)
{
    const int control = standby.own[OWN_CONTROL].fd;
    const int end = MAX(descriptors_end(), control + 1);
    int first = 0;
    for (int fd = 0; fd < end; fd++) {
        if (fd != control && !mirror_includes(fd))
            continue;
        if (fd > first)
            REAL(syscall)(SYS_close_range, first, fd - 1, 0);
        first = fd + 1;
    }
    REAL(syscall)(SYS_close_range, first, ~0U, 0);
}

static int listen_at(const struct sockaddr_un *name)
{
    const int fd = name->sun_family ? REAL(socket)(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0) : -1;
    if (fd < 0 || (REAL(bind)(fd, (const struct sockaddr *)name, sizeof *name) == 0 &&
                   REAL(listen)(fd, BACKLOG) == 0))
        return fd;
    REAL(syscall)(SYS_close, fd);
    return -1;
}

/* The background thread waits meanwhile, so this may use libc as that thread would. */
static int run_first_thread(void *unused)
{
    struct rlimit limit;
    setsid();
    REAL(prctl)(PR_SET_NAME, NAME);
    if (REAL(syscall)(SYS_close_range, standby.control, standby.control, 0) < 0 || chdir("/") < 0 ||
        getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return EXIT_FAILURE;
    close_programs_descriptors();
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    standby.own[OWN_PROGRAM].fd = (int)REAL(syscall)(SYS_pidfd_open, standby.program, 0);
    char path[sizeof "/proc/2147483647/status"];
    snprintf(path, sizeof path, "/proc/%d/status", standby.program);
    standby.own[OWN_STATUS] = (struct pollfd){.fd = open(path, O_RDONLY)};
    for (size_t i = 0; i < SETTINGS_LINKS_MAX; i++)
        standby.own[OWN_LISTENERS + i].fd = listen_at(&listener_names[i]);
    const int flags = CLONE_THREAD | CLONE_SIGHAND | CLONE_VM | CLONE_FILES | CLONE_FS;
    standby.is_running =
        standby.own[OWN_PROGRAM].fd >= 0 && clone(run, stack + STACK_SIZE, flags, unused) > 0;
    return EXIT_SUCCESS;
}

static void find_listener_names(void)
{
    for (size_t i = 0; i < settings_get()->spec_count; i++) {
        struct spec spec;
        struct sheaf_error error;
        if (!listener_names[i].sun_family &&
            spec_parse(settings_get()->specs[i], &spec, &error) == 0 &&
            linger_link_is_possible(&spec))
            listener_names[i] = linger_link_standby_name(&spec);
    }
}

/* An emulator that gives the child a copy of our memory leaves `is_running` false. */
static void start(void)
{
    int ends[2];
    /* When the first process of a namespace ends, the kernel kills all others in it. */
    if (getpid() == 1 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return;
    standby = (__typeof__(standby)){.program = getpid(), .control = descriptor_hide(ends[0])};
    for (size_t i = 0; i < OWN_COUNT; i++)
        standby.own[i] = (struct pollfd){.fd = ends[1], .events = POLLIN};
    find_listener_names();
    standby.id = clone(run_first_thread, stack + FIRST_STACK_SIZE,
                       CLONE_VM | CLONE_VFORK | CLONE_UNTRACED, NULL);
    REAL(close)(ends[1]);
    if (standby.is_running)
        mirror_send_to(standby.control);
    else
        standby_stop();
}

__attribute__((constructor(102))) static void start_with_background_thread(void)
{
    background_set_start_hook(start);
}

/* ---- In the program ---- */

/* A child that we have not waited for still has its ID, so no other process gets our signal. */
static bool is_alive(void)
{
    return standby.program == getpid() && standby.id > 0 &&
           waitpid(standby.id, NULL, WNOHANG | (int)__WCLONE) == 0;
}

void standby_stop(void)
{
    lock_exit_if_final();
    if (standby.program != getpid())
        return;
    if (is_alive() && REAL(kill)(standby.id, SIGKILL) == 0) {
        while (waitpid(standby.id, NULL, (int)__WCLONE) < 0 && errno == EINTR)
            continue;
    }
    mirror_send_to(-1);
    close(standby.control);
    standby.program = 0;
}

/* Before Linux 5.16, a core dump killed every process that shared the memory. */
bool standby_survives_crash(void)
{
    struct utsname system;
    return is_alive() && uname(&system) == 0 && strverscmp(system.release, "5.16") >= 0;
}

void standby_expect_death(void)
{
    lock_exit_if_final();
    standby.expects_death = true;
}

pid_t standby_program_id(void)
{
    return standby.has_taken_over ? standby.program : getpid();
}
