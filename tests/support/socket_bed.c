#include "support/socket_bed.h"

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

void bed_init(struct socket_bed *bed)
{
    *bed = (struct socket_bed){
        .pool = &bed->ground.pool,
        .counters = &bed->ground.runtime.counters,
        .place.path = bed->address.sun_path,
        .settings = {.scatter_gather = true, .segmentation = true, .checksum = true},
        .address.sun_family = AF_UNIX,
        .descriptors = count_descriptors(),
        .folder = "/tmp/sheaf-link-XXXXXX",
    };
    ground_init(&bed->ground);
    assert_non_null(mkdtemp(bed->folder));
    snprintf(bed->address.sun_path, sizeof bed->address.sun_path, "%s/socket", bed->folder);
    assert_int_equal(poller_new(&bed->poller), 0);
}

void bed_finish(struct socket_bed *bed)
{
    if (bed->link)
        link_destroy(bed->link);
    while (bed->received.head)
        packet_free(bed->pool, packet_queue_pop(&bed->received));
    poller_free(bed->poller);
    assert_int_equal(timer_wheel_run(&bed->ground.runtime.timers, NEVER / 2), 0);
    ground_finish(&bed->ground);
    assert_int_equal(rmdir(bed->folder), 0);
    assert_int_equal(count_descriptors(), bed->descriptors);
}

static void receive(void *upper, struct packet *packet)
{
    struct socket_bed *bed = upper;
    assert_null(chain_audit(&packet->chain));
    packet_queue_push(&bed->received, packet);
}

static void changed(void *upper)
{
    (void)upper;
}

void bed_take(struct socket_bed *bed, struct link_queue *link)
{
    static const struct link_upcalls upcalls = {.receive = receive, .changed = changed};
    bed->link = link;
    link->upcalls = &upcalls;
    link->upper = bed;
}

void bed_settle(struct socket_bed *bed)
{
    for (unsigned turn = 0; turn < TURNS_MAX; turn++) {
        const int ran = poller_wait(bed->poller, 0);
        const unsigned work = link_poll(bed->link, 64);
        link_flush(bed->link);
        if (!ran && !work && link_prepare_sleep(bed->link) && !bed_is_woken(bed))
            return;
    }
    fail_msg("the link never sleeps");
}

bool bed_is_woken(struct socket_bed *bed)
{
    struct pollfd watched = {.fd = poller_fd(bed->poller), .events = POLLIN};
    return poll(&watched, 1, 0) == 1;
}

void bed_assert_down(const struct socket_bed *bed, const char *reason)
{
    assert_false(bed->link->device->up);
    if (!strstr(bed->link->device->down_reason, reason))
        fail_msg("the reason is '%s', not '%s'", bed->link->device->down_reason, reason);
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

struct packet *bed_numbered_frame(struct socket_bed *bed, size_t length, unsigned number)
{
    uint8_t bytes[LINK_FRAME_MAX];
    struct packet *packet = packet_new(bed->pool);
    assert_non_null(packet);
    numbered_fill(bytes, length, number);
    assert_int_equal(chain_write(bed->pool, &packet->chain, NULL, COPY_SEND, bytes, length),
                     length);
    return packet;
}

struct packet *bed_take_frame(struct socket_bed *bed, size_t length, unsigned number)
{
    uint8_t bytes[LINK_FRAME_MAX];
    struct packet *packet = packet_queue_pop(&bed->received);
    assert_non_null(packet);
    assert_int_equal(packet->chain.length, length);
    assert_true(chain_peek(&packet->chain, 0, bytes, length));
    numbered_assert(bytes, length, number);
    return packet;
}

void bed_expect_frame(struct socket_bed *bed, size_t length, unsigned number)
{
    packet_free(bed->pool, bed_take_frame(bed, length, number));
}
