/*
 * Pairs of vhost-user guests that keep a bridge busy and take almost no CPU themselves. Their
 * queues are long and their frames never change, so this wakes only to advance the indices.
 */
#include <sheaf/host.h>

#include <linux/virtio_config.h>
#include <linux/virtio_net.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "drivers/vhost/protocol.h"
#include "program.h"
#include "wire/ethernet.h"

#define GUESTS 4
#define QUEUE_SIZE 4096
#define BUFFER_SIZE 1536
#define HEADER_SIZE sizeof(struct virtio_net_hdr_mrg_rxbuf)
#define EXPERIMENTAL_TYPE 0x88b5
#define WARM_UP (400 * MILLISECOND)

/* Each part starts a cache line, since the guest writes some and the device others. */
struct queue {
    _Alignas(CACHE_LINE) uint8_t buffers[QUEUE_SIZE * BUFFER_SIZE];
    struct vring_desc descriptors[QUEUE_SIZE];
    struct {
        _Alignas(CACHE_LINE) uint16_t flags;
        _Atomic uint16_t index;
        uint16_t heads[QUEUE_SIZE];
    } available;
    struct {
        _Alignas(CACHE_LINE) _Atomic uint16_t flags;
        _Atomic uint16_t index;
        struct vring_used_elem entries[QUEUE_SIZE];
    } used;
};

enum direction {
    TO_GUEST,
    FROM_GUEST,
    DIRECTIONS,
};

struct guest {
    struct queue *queues; /* all of its memory */
    int socket;
    int kicks[DIRECTIONS];
    uint16_t received;
};

/* `fd` is negative if there is none. */
static void request(const struct guest *guest, enum vhost_request kind, const void *payload,
                    size_t size, int fd)
{
    struct vhost_header header = {kind, VHOST_VERSION, (uint32_t)size};
    union vhost_payload copy;
    struct iovec parts[] = {{&header, sizeof header}, {memcpy(&copy, payload, size), size}};
    _Alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(sizeof fd)] = {0};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = ARRAY_LENGTH(parts)};
    if (fd >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
        *rights = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    }
    must_system(sendmsg(guest->socket, &message, 0), "a request");
}

static size_t stride_for(size_t frame_size)
{
    return (HEADER_SIZE + frame_size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

static void start_queue(struct guest *guest, enum direction direction, size_t frame_size)
{
    struct queue *queue = &guest->queues[direction];
    for (uint16_t i = 0; i < QUEUE_SIZE; i++) {
        queue->available.heads[i] = i;
        queue->descriptors[i] =
            (struct vring_desc){.addr = (uintptr_t)(queue->buffers + i * stride_for(frame_size)),
                                .len = (uint32_t)(HEADER_SIZE + frame_size),
                                .flags = direction == TO_GUEST ? VRING_DESC_F_WRITE : 0};
    }
    queue->available.flags = VRING_AVAIL_F_NO_INTERRUPT;
    const struct vhost_vring_state size = {direction, QUEUE_SIZE};
    const struct vhost_vring_addr addresses = {.index = direction,
                                               .desc_user_addr = (uintptr_t)queue->descriptors,
                                               .used_user_addr = (uintptr_t)&queue->used,
                                               .avail_user_addr = (uintptr_t)&queue->available};
    const uint64_t number = direction;
    guest->kicks[direction] = (int)must_system(eventfd(0, EFD_CLOEXEC), "an eventfd");
    request(guest, VHOST_SET_VRING_NUM, &size, sizeof size, -1);
    request(guest, VHOST_SET_VRING_ADDR, &addresses, sizeof addresses, -1);
    request(guest, VHOST_SET_VRING_KICK, &number, sizeof number, guest->kicks[direction]);
}

static void connect_guest(struct guest *guest, const char *prefix, size_t number, size_t frame_size)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    (void)snprintf(address.sun_path, sizeof address.sun_path, "%s%zu", prefix, number);
    guest->socket = (int)must_system(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "a socket");
    must_system(connect(guest->socket, (void *)&address, sizeof address), address.sun_path);
    const size_t size = (DIRECTIONS * sizeof *guest->queues / MIB + 1) * MIB;
    const int memory = (int)must_system(memfd_create("guest", MFD_CLOEXEC), "a memfd");
    must_system(ftruncate(memory, (off_t)size), "sizing a memfd");
    guest->queues = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, memory, 0);
    must_system(guest->queues == MAP_FAILED ? -1 : 0, "mapping a memfd");
    const uint64_t features = FEATURE(VIRTIO_F_VERSION_1);
    const uintptr_t start = (uintptr_t)guest->queues;
    const struct vhost_memory_table table = {.count = 1, .regions = {{start, size, start, 0}}};
    request(guest, VHOST_SET_FEATURES, &features, sizeof features, -1);
    request(guest, VHOST_SET_MEM_TABLE, &table, offsetof(struct vhost_memory_table, regions[1]),
            memory);
    start_queue(guest, TO_GUEST, frame_size);
    start_queue(guest, FROM_GUEST, frame_size);
}

static void offer(const struct guest *guest, enum direction direction, uint16_t index)
{
    struct queue *queue = &guest->queues[direction];
    queue->available.index = index;
    if (!(queue->used.flags & VRING_USED_F_NO_NOTIFY))
        must_system(eventfd_write(guest->kicks[direction], 1), "a kick");
}

static void address_frames(const struct guest *guest, size_t from, size_t to, size_t frame_size)
{
    for (size_t i = 0; i < QUEUE_SIZE; i++) {
        uint8_t *frame =
            guest->queues[FROM_GUEST].buffers + i * stride_for(frame_size) + HEADER_SIZE;
        ethernet_set_destination(frame, &(struct mac_address){{6, 0, 0, 0, 0, (uint8_t)to}});
        ethernet_emit(frame, &(struct mac_address){{6, 0, 0, 0, 0, (uint8_t)from}},
                      EXPERIMENTAL_TYPE);
    }
}

static void sleep_for(uint64_t duration)
{
    nanosleep(&(struct timespec){.tv_nsec = (long)duration}, NULL);
}

/* Returns how many frames arrived. No guest sends more than its partner has buffers for. */
static uint64_t run(struct guest *guests, uint64_t interval, uint64_t end)
{
    uint64_t frames = 0;
    for (; sheaf_now() < end; sleep_for(interval)) {
        for (size_t i = 0; i < GUESTS; i++) {
            const uint16_t received = guests[i].queues[TO_GUEST].used.index;
            const uint16_t sent = guests[i ^ 1].queues[FROM_GUEST].used.index;
            const uint16_t done = (int16_t)(sent - received) < 0 ? sent : received;
            frames += (uint16_t)(received - guests[i].received);
            guests[i].received = received;
            offer(&guests[i], TO_GUEST, (uint16_t)(received + QUEUE_SIZE));
            offer(&guests[i ^ 1], FROM_GUEST, (uint16_t)(done + QUEUE_SIZE));
        }
    }
    return frames;
}

int main(int argc, char **argv)
{
    struct guest guests[GUESTS] = {0};
    arguments_expect(argc, "SECONDS PATH-BEFORE-NUMBER FRAME-SIZE SLEEP-MICROSECONDS");
    const uint64_t duration = argument_duration(argv[1]);
    const size_t frame_size = argument_number(argv[3], BUFFER_SIZE - HEADER_SIZE);
    const uint64_t interval = argument_number(argv[4], 100000) * MICROSECOND;
    for (size_t i = 0; i < GUESTS; i++) {
        /* A bridge learns an address from a frame that it sends to itself, and forwards none. */
        connect_guest(&guests[i], argv[2], i, frame_size);
        address_frames(&guests[i], i, i, frame_size);
        offer(&guests[i], FROM_GUEST, 1);
        while (guests[i].queues[FROM_GUEST].used.index == 0)
            sleep_for(MILLISECOND);
        address_frames(&guests[i], i, i ^ 1, frame_size);
    }
    /* Where this is refused, a busy thread of the switch may keep us waiting for a time slice. */
    (void)sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
    (void)prctl(PR_SET_TIMERSLACK, 1UL);
    run(guests, interval, sheaf_now() + WARM_UP);
    const uint64_t start = sheaf_now();
    const uint64_t frames = run(guests, interval, start + duration);
    report_rate("rate", frames, sheaf_now() - start);
    return 0;
}
