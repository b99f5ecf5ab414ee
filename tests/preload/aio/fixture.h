/*
 * Sets up the cases that test POSIX AIO in the same way with and without `sheaf exec`. Each case
 * has both ends of a connection. The far one is bound to Linux's side of a TAP device, so it is
 * always the kernel's.
 */
#ifndef TESTS_PRELOAD_AIO_FIXTURE_H
#define TESTS_PRELOAD_AIO_FIXTURE_H

#include <aio.h>
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/util.h"
#include "support/check.h"

struct ends {
    int near;
    int far;
};

/* The state of a case is its `struct ends`. */
#define STREAM_CASE(name) cmocka_unit_test_setup_teardown(name, open_stream, close_ends)
#define DATAGRAM_CASE(name) cmocka_unit_test_setup_teardown(name, open_datagrams, close_ends)

int open_stream(void **state);
int open_datagrams(void **state);
int close_ends(void **state);

/* A listener on the near end's address. */
int listen_beside(const struct ends *ends);

/* With no notification. */
struct aiocb block_for(int fd, int opcode, const void *buffer, size_t length);

void start(struct aiocb *block);

/* Waits for the request, and gives its count or negated error. */
ssize_t wait_for_result(struct aiocb *block);

void send_text(int fd, const char *text);
void expect_text(int fd, const char *text);

/* Bytes that depend on their offset in a stream. */
uint8_t *pattern_new(size_t length);
void expect_pattern(int fd, size_t from, size_t to);

/* Each runs a group of cases, and returns how many failed. */
int run_requests(void);
int run_waiting(void);
int run_beyond_glibc(void);

#endif
