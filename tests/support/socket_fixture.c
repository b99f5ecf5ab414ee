#include "support/socket_fixture.h"

#include <dirent.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define TURNS_MAX 100000

size_t count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    assert_non_null(folder);
    size_t count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

void socket_fixture_init(struct socket_fixture *fixture)
{
    *fixture = (struct socket_fixture){
        .pool = &fixture->pool_fixture.pool,
        .counters = &fixture->pool_fixture.runtime.counters,
        .place.path = fixture->address.sun_path,
        .settings = {.scatter_gather = true, .segmentation = true, .checksum = true},
        .address.sun_family = AF_UNIX,
        .descriptors = count_descriptors(),
        .folder = "/tmp/sheaf-link-XXXXXX",
    };
    pool_fixture_init(&fixture->pool_fixture);
    assert_non_null(mkdtemp(fixture->folder));
    snprintf(fixture->address.sun_path, sizeof fixture->address.sun_path, "%s/socket",
             fixture->folder);
    assert_int_equal(poller_new(&fixture->poller), 0);
}

void socket_fixture_finish(struct socket_fixture *fixture)
{
    if (fixture->link)
        link_destroy(fixture->link);
    while (fixture->received.head)
        packet_free(fixture->pool, packet_queue_pop(&fixture->received));
    poller_free(fixture->poller);
    assert_int_equal(timer_wheel_run(&fixture->pool_fixture.runtime.timers, NEVER / 2), 0);
    pool_fixture_finish(&fixture->pool_fixture);
    assert_int_equal(rmdir(fixture->folder), 0);
    assert_int_equal(count_descriptors(), fixture->descriptors);
}

static void receive(void *upper, struct packet *packet)
{
    struct socket_fixture *fixture = upper;
    assert_null(chain_audit(&packet->chain));
    packet_queue_push(&fixture->received, packet);
}

static void changed(void *upper)
{
    (void)upper;
}

void fixture_set_link(struct socket_fixture *fixture, struct link_queue *link)
{
    static const struct link_upcalls upcalls = {.receive = receive, .changed = changed};
    fixture->link = link;
    link->upcalls = &upcalls;
    link->upper = fixture;
}

void fixture_run_until_idle(struct socket_fixture *fixture)
{
    for (unsigned turn = 0; turn < TURNS_MAX; turn++) {
        const int ran = poller_wait(fixture->poller, 0);
        const unsigned work = link_poll(fixture->link, 64);
        link_flush(fixture->link);
        if (!ran && !work && link_prepare_sleep(fixture->link) && !fixture_is_woken(fixture))
            return;
    }
    fail_msg("the link never sleeps");
}

bool fixture_is_woken(struct socket_fixture *fixture)
{
    struct pollfd watched = {.fd = poller_fd(fixture->poller), .events = POLLIN};
    return poll(&watched, 1, 0) == 1;
}

void fixture_assert_down(const struct socket_fixture *fixture, const char *reason)
{
    assert_false(fixture->link->device->up);
    if (!strstr(fixture->link->device->down_reason, reason))
        fail_msg("the reason is '%s', not '%s'", fixture->link->device->down_reason, reason);
}

static uint8_t numbered_byte(size_t place, unsigned number)
{
    return (uint8_t)(place * 7 + place / 251 + number * 29);
}

void numbered_fill(uint8_t *bytes, size_t length, unsigned number)
{
    for (size_t i = 0; i < length; i++)
        bytes[i] = numbered_byte(i, number);
}

void numbered_assert(const uint8_t *bytes, size_t length, unsigned number)
{
    for (size_t i = 0; i < length; i++) {
        if (bytes[i] != numbered_byte(i, number))
            fail_msg("byte %zu of frame %u is wrong", i, number);
    }
}

struct packet *fixture_numbered_frame(struct socket_fixture *fixture, size_t length,
                                      unsigned number)
{
    uint8_t bytes[LINK_FRAME_MAX];
    struct packet *packet = packet_new(fixture->pool);
    assert_non_null(packet);
    numbered_fill(bytes, length, number);
    assert_int_equal(chain_write(fixture->pool, &packet->chain, NULL, COPY_SEND, bytes, length),
                     length);
    return packet;
}

struct packet *fixture_take_frame(struct socket_fixture *fixture, size_t length, unsigned number)
{
    uint8_t bytes[LINK_FRAME_MAX];
    struct packet *packet = packet_queue_pop(&fixture->received);
    assert_non_null(packet);
    assert_int_equal(packet->chain.length, length);
    assert_true(chain_peek(&packet->chain, 0, bytes, length));
    numbered_assert(bytes, length, number);
    return packet;
}

void fixture_expect_frame(struct socket_fixture *fixture, size_t length, unsigned number)
{
    packet_free(fixture->pool, fixture_take_frame(fixture, length, number));
}
