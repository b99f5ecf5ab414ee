/* What the standby does once the program is dead: drain the stack, or else reset its connections.
 */
#include <linux/if_tun.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "api/sockets.h"
#include "api/stack.h"
#include "config/spec.h"
#include "preload/fd/mirror.h"
#include "preload/fd/table.h"
#include "preload/launch/settings.h"
#include "preload/memory/heap.h"
#include "preload/memory/mappings.h"
#include "preload/process/drain.h"
#include "preload/process/standby.h"
#include "preload/thread/drive.h"
#include "preload/thread/entry.h"
#include "preload/thread/resume.h"

/* Resets end after this long without a frame, plus two round trips, and before a SYN is resent. */
#define QUIET_TIME (50 * MILLISECOND)
#define RESET_TIME_MAX (900 * MILLISECOND)
#define RESET_SECONDS_MAX 10 /* in case the dead stack leads us in a circle */

/*
 * ---- Resetting ----
 *
 * A stack that was left half changed must not run again, or it could send wrong bytes. The peer of
 * a ring resets its connections when the link closes, but a peer on TAP would wait for ever. So a
 * new stack sends a SYN for each connection. The peer answers with an ACK, and the new stack with a
 * reset, as after a reboot (RFC 9293, 3.5.1).
 */

static bool is_device(int fd, const char *name)
{
    struct ifreq request = {0};
    return ioctl(fd, TUNGETIFF, &request) == 0 && strcmp(request.ifr_name, name) == 0;
}

/* Returns whether the link is a TAP or TUN device. We may lack the right to attach to it anew. */
static bool reopen_device(struct sheaf_stack *stack, const char *text)
{
    struct spec spec;
    struct sheaf_error error;
    if (spec_parse(text, &spec, &error) < 0 || (spec.kind != SPEC_TAP && spec.kind != SPEC_TUN))
        return false;
    int fd = 0;
    while (fd < descriptors_end() && !(mirror_includes(fd) && is_device(fd, spec.name)))
        fd++;
    char with_fd[SPEC_LENGTH_MAX + 1];
    snprintf(with_fd, sizeof with_fd, "%s,fd=%d%s", text, fd, spec.settings.mtu ? "" : ",mtu=1500");
    if (fd < descriptors_end() && spec.handed_over)
        REAL(dup2)(fd, spec.handover.fd);
    else if (fd < descriptors_end())
        text = with_fd;
    struct sheaf_link *link = NULL;
    return sheaf_link_open(stack, text, &link, NULL) == 0;
}

/* Returns the connection's round-trip time. */
static uint64_t send_syn(struct sheaf_stack *stack, const struct sheaf_socket *dead)
{
    struct sheaf_tcp_info info = {.size = sizeof info};
    struct sheaf_endpoint local;
    struct sheaf_endpoint remote;
    struct sheaf_socket *socket = NULL;
    sheaf_tcp_info(dead, &info);
    sheaf_socket_endpoints(dead, &local, &remote);
    if (strcmp(info.state, "FIN-WAIT-2") == 0 || strcmp(info.state, "SYN-SENT") == 0 ||
        sheaf_socket_new(stack, SHEAF_TCP, &socket) < 0)
        return 0;
    stack_set_reuse_address(socket, true);
    if (sheaf_bind(socket, &local) == 0)
        sheaf_connect(socket, &remote);
    return info.rtt;
}

static void reset_connections(struct sheaf_loop *loop, struct sheaf_stack *stack)
{
    uint64_t rtt = 0;
    uint32_t cursor = 0;
    do {
        const struct sheaf_socket *dead[32];
        const size_t count =
            stack_list_connections(process_stack, &cursor, dead, ARRAY_LENGTH(dead));
        for (size_t i = 0; i < count; i++) {
            const uint64_t its_rtt = send_syn(stack, dead[i]);
            rtt = MAX(rtt, its_rtt);
        }
        sheaf_loop_run(loop, 0);
    } while (cursor);
    const uint64_t end = sheaf_now() + RESET_TIME_MAX;
    while (sheaf_now() < end &&
           sheaf_loop_run(loop, MIN(end, sheaf_now() + QUIET_TIME + 2 * rtt)) > 0)
        continue;
}

static void reset_with_new_stack(void)
{
    sigset_t alarm_only;
    sigemptyset(&alarm_only);
    sigaddset(&alarm_only, SIGALRM);
    REAL(sigaction)(SIGALRM, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    pthread_sigmask(SIG_UNBLOCK, &alarm_only, NULL);
    alarm(RESET_SECONDS_MAX);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});

    preload_enter();
    heap_forget();
    own_ranges_give_up();
    struct sheaf_loop *loop = NULL;
    struct sheaf_stack *stack = NULL;
    if (sheaf_loop_new(&loop) < 0 || sheaf_loop_new_stack(loop, NULL, &stack) < 0)
        return;
    bool has_device = false;
    for (size_t i = 0; i < settings_get()->spec_count; i++)
        has_device |= reopen_device(stack, settings_get()->specs[i]);
    if (has_device)
        reset_connections(loop, stack);
    sheaf_loop_free(loop);
}

/* ---- Taking over ---- */

void takeover_run(bool is_consistent)
{
    mirror_send_to(-1);
    heap_avoid_libc();
    if (!is_consistent && resume_is_possible()) {
        sleepers_abandon();
        is_consistent = resume_dead_thread();
    }
    /* Numbers that we did not get a copy of will be used again. */
    for (int fd = 0; fd < descriptors_end(); fd++) {
        if (!mirror_includes(fd))
            descriptor_forget(fd);
    }
    if (is_consistent) {
        sleepers_abandon();
        LIST_EACH (node, &open_files) {
            file_at(node)->kernel_fd = -1;
            file_at(node)->real_fd = -1;
        }
    }
    this_thread = (struct thread){0};
    threads_after_fork();
    if (is_consistent)
        drain_and_end(NEVER);
    else
        reset_with_new_stack();
}
