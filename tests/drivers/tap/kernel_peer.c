/* The kernel as a peer, in a network namespace that lasts for one test. */
#include "drivers/tap/kernel_peer.h"

#include <errno.h>
#include <sched.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/check.h"

#define WAIT_TIMEOUT (30 * SECOND)

const struct link_settings all_offloads = {
    .scatter_gather = true,
    .segmentation = true,
    .checksum = true,
};

static bool map_to_root(const char *path, unsigned id)
{
    FILE *file = fopen(path, "we");
    if (!file)
        return false;
    fprintf(file, "0 %u 1\n", id);
    return !fclose(file);
}

static bool enter_namespace(void)
{
    const uid_t user = geteuid();
    if (!unshare(CLONE_NEWNET))
        return true;
    return !unshare(CLONE_NEWUSER | CLONE_NEWNET) && map_to_root("/proc/self/uid_map", user);
}

void kernel_start(struct kernel *kernel)
{
    if (access("/dev/net/tun", R_OK | W_OK) || !enter_namespace()) {
        print_message("needs /dev/net/tun and a network namespace: %s\n", strerror(errno));
        skip();
    }
    *kernel = (struct kernel){0};
    pool_fixture_init(&kernel->pool_fixture);
    assert_int_equal(poller_new(&kernel->poller), 0);
}

void kernel_finish(struct kernel *kernel)
{
    for (size_t i = 0; i < ARRAY_LENGTH(kernel->ends); i++) {
        struct end *end = &kernel->ends[i];
        packet_queue_drop(&kernel->pool_fixture.pool, &end->received, DROP_NOT_FOR_US);
        if (end->link)
            link_destroy(end->link);
    }
    poller_free(kernel->poller);
    pool_fixture_finish(&kernel->pool_fixture);
}

void kernel_shell(const char *format, ...)
{
    char command[1024] = "PATH=$PATH:/usr/sbin:/sbin; ";
    const size_t used = strlen(command);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command + used, sizeof command - used, format, arguments);
    va_end(arguments);

    char *const words[] = {"sh", "-ec", command, NULL};
    pid_t child;
    int status;
    assert_int_equal(posix_spawn(&child, "/bin/sh", NULL, NULL, words, environ), 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    if (status)
        fail_msg("this failed: %s", command + used);
}

static void on_receive(void *upper, struct packet *packet)
{
    struct end *end = upper;
    packet_queue_push(&end->received, packet);
}

static void on_change(void *upper)
{
    struct end *end = upper;
    end->changes++;
}

struct end *kernel_open(struct kernel *kernel, int index, bool bare_ip,
                        const struct link_settings *settings)
{
    static const struct link_upcalls upcalls = {.receive = on_receive, .changed = on_change};
    struct end *end = &kernel->ends[index];
    struct sheaf_error error;
    char name[16];
    snprintf(name, sizeof name, "dev%d", index);
    if (tap_link_open(&kernel->pool_fixture.pool, kernel->poller,
                      &(struct tap_settings){.name = name, .bare_ip = bare_ip}, settings,
                      &end->link, &error) < 0)
        fail_msg("%s", error.text);
    end->link->upcalls = &upcalls;
    end->link->upper = end;
    return end;
}

void kernel_poll(struct kernel *kernel, struct end *end)
{
    if (link_prepare_sleep(end->link))
        assert_true(poller_wait(kernel->poller, WAIT_TIMEOUT) > 0);
    link_poll(end->link, 64);
}
