/* The kernel as a peer, in a network namespace that lasts for one test. */
#ifndef TESTS_DRIVERS_TAP_KERNEL_PEER_H
#define TESTS_DRIVERS_TAP_KERNEL_PEER_H

#include "drivers/tap/tap.h"
#include "link/link.h"
#include "support/pool_fixture.h"

/* Our end of one device. */
struct end {
    struct link_queue *link;
    struct packet_queue received;
    unsigned changes;
};

struct kernel {
    struct pool_fixture pool_fixture;
    struct poller *poller;
    struct end ends[2];
};

extern const struct link_settings all_offloads;

/* Moves this process into a fresh namespace. Skips the test where that or TAP is not allowed. */
void kernel_start(struct kernel *kernel);

/* Closes the links, and fails the test if anything leaked. */
void kernel_finish(struct kernel *kernel);

/* Runs a shell command, which must succeed. */
void kernel_shell(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Opens the device "devINDEX" as `ends[index]`. */
struct end *kernel_open(struct kernel *kernel, int index, bool bare_ip,
                        const struct link_settings *settings);

/* Waits for the device and polls the link, as a loop would. Fails the test if nothing comes. */
void kernel_poll(struct kernel *kernel, struct end *end);

#endif
