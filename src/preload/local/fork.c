#include "preload/local/fork.h"

#include <limits.h>
#include <sched.h>
#include <stdarg.h>
#include <unistd.h>

#include "preload/local/confinement.h"
#include "preload/local/epoll_set.h"
#include "preload/local/handover.h"
#include "preload/local/holders.h"
#include "preload/local/poll.h"

static void before_fork(void)
{
    table_lock();
    sockets_hand_over(0, INT_MAX, NULL);
    EACH_SOCKET (fd)
        socket_share(fd);
    epoll_sets_before_fork();
}

/* The child of a vfork() runs on the calling thread's storage, until it calls exec or _exit(). */
static _Thread_local pid_t vfork_parent;
static _Thread_local bool is_counted_in_vforks;
static atomic_uint vforks;
static pid_t owner; /* of the doorbells; 0 before the first handshake */

/* There are no channels, but the parent's threads and doorbells have to be forgotten. */
static void become_child(void)
{
    vfork_parent = 0;
    is_counted_in_vforks = false;
    vforks = 0;
    owner = 0;
    table_after_fork();
    connections_after_fork();
    epoll_sets_after_fork();
    poll_after_fork();
    doorbells_after_fork();
}

static void in_child(void)
{
    become_child();
    table_unlock();
}

/* pthread_atfork() calls this. NOLINTNEXTLINE(readability-redundant-declaration) */
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                      void *library);

/* The first handler takes its lock last. A thread that holds another's may be waiting for ours. */
void process_register_fork_handlers(void)
{
    static atomic_bool is_registered;
    if (!atomic_exchange(&is_registered, true))
        REAL(__register_atfork)(before_fork, table_unlock, in_child, NULL);
}

EXPORT int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                             void *library)
{
    process_register_fork_handlers();
    return REAL(__register_atfork)(prepare, parent, child, library);
}

/* A child that clone() made has run no handler. */
bool process_may_handshake(void)
{
    const pid_t self = getpid();
    if (owner && owner != self && !vforks)
        become_child();
    owner = vforks ? owner : self;
    return !vforks;
}

/* The parent ends by a call that we do not see. */
EXPORT int daemon(int keeps_folder, int keeps_streams)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO && !keeps_streams; fd++)
        WITH_TABLE(descriptor_release(fd));
    const int result = REAL(daemon)(keeps_folder, keeps_streams);
    if (result == 0)
        WITH_TABLE(EACH_SOCKET (fd) holders_remove(fd));
    return result;
}

pid_t _Fork(void); /* NOLINT(readability-redundant-declaration): older libcs lack it */

EXPORT pid_t _Fork(void)
{
    before_fork();
    const pid_t child = REAL(_Fork)();
    (child ? table_unlock : in_child)();
    return child;
}

EXPORT int clone(int (*run)(void *), void *stack, int flags, void *argument, ...)
{
    va_list rest;
    va_start(rest, argument);
    void *const parent_id = va_arg(rest, void *);
    void *const storage = va_arg(rest, void *);
    void *const child_id = va_arg(rest, void *);
    va_end(rest);
    if (!(flags & CLONE_THREAD))
        ((flags & (CLONE_VM | CLONE_FILES)) ? process_confine : process_abandon_sockets)();
    return REAL(clone)(run, stack, flags, argument, parent_id, storage, child_id);
}

/* ---- vfork() ---- */

void process_end_vfork(void)
{
    vforks -= is_counted_in_vforks;
    is_counted_in_vforks = false;
}

bool process_is_vfork_child(void)
{
    if (!vfork_parent)
        return false;
    if (getpid() != vfork_parent)
        return true;
    vfork_parent = 0;
    process_end_vfork();
    return false;
}

__attribute__((used)) real_function *before_vfork(void);

real_function *before_vfork(void)
{
    table_lock();
    if (!process_is_vfork_child()) {
        sockets_hand_over(0, INT_MAX, NULL);
        vfork_parent = getpid();
        is_counted_in_vforks = true;
        vforks++;
    }
    table_unlock();
    return (real_function *)REAL(vfork);
}

/* vfork() returns twice on one stack, so no frame of ours may be left under it. */
#if defined(__x86_64__)
__asm__(".pushsection .text; .globl vfork; .type vfork, @function\n"
        "vfork: endbr64; push %rax; call before_vfork; pop %rcx; jmp *%rax\n"
        ".size vfork, . - vfork; .popsection");
#elif defined(__aarch64__)
__asm__(".pushsection .text; .balign 4; .globl vfork; .type vfork, %function\n"
        "vfork: hint 34; stp x29, x30, [sp, -16]!; bl before_vfork; ldp x29, x30, [sp], 16\n"
        "mov x16, x0; br x16\n"
        ".size vfork, . - vfork; .popsection");
#else
EXPORT pid_t vfork(void)
{
    return fork();
}
#endif
