/* A frontend and its guest's driver, played by hand. The rings are laid out by Linux's header. */
#ifndef TESTS_DRIVERS_VHOST_VM_H
#define TESTS_DRIVERS_VHOST_VM_H

#include <linux/virtio_config.h>
#include <linux/virtio_net.h>
#include <linux/virtio_ring.h>

#include "drivers/vhost/protocol.h"
#include "drivers/vhost/vhost.h"
#include "support/socket_fixture.h"

/* Two regions that touch in the guest, and not in the backend. The rings lie in the first. */
#define GUEST_BASE UINT64_C(0x100000)
#define REGION_SIZE (512 * KIB)
#define MEMORY_SIZE (2 * REGION_SIZE)
#define RING_ROOM (16 * KIB)
#define MACHINE_QUEUES 4
#define BUFFERS_AT (GUEST_BASE + MACHINE_QUEUES * RING_ROOM)
#define HEADER_SIZE sizeof(struct virtio_net_hdr_v1)

enum {
    TO_GUEST,
    FROM_GUEST,
};

struct guest_queue {
    struct vring ring;
    int kick;
    int call;
    uint16_t used_seen;
    uint16_t next_descriptor;
};

/* `features` and `queue_size` may be changed until the machine starts. */
struct vm {
    struct socket_fixture fixture;
    struct guard guard;
    uint64_t features;
    unsigned queue_size;
    int socket;
    int memory_fd;
    uint8_t *memory;
    uint64_t next_buffer;
    struct guest_queue queues[MACHINE_QUEUES];
};

extern struct vm vm;

/* The memory is not sealed. */
void vm_init(void);
void vm_finish(void);
void vm_open_link(struct guard *guard);

/* Fixtures: with nothing opened, and with one pair of queues running. */
int vm_prepared(void **state);
int vm_running(void **state);
int vm_finished(void **state);

#define TEST(name) static void name(void **state __attribute__((unused)))
#define CASE(test, setup) cmocka_unit_test_setup_teardown(test, setup, vm_finished)

/* ---- The frontend ---- */

void vm_connect(void);

/* Sends a request with `fd_count` copies of `fd`, and lets the link run. */
void vm_send(uint32_t request, const void *payload, size_t size, int fd, size_t fd_count);
void vm_send_number(uint32_t request, uint64_t number);
void vm_send_state(uint32_t request, uint32_t index, uint32_t value);

/* False if there is none yet. */
bool vm_read_reply(uint32_t request, union vhost_payload *reply);
uint64_t vm_ask(uint32_t request);

struct vhost_memory_table vm_table(void);
void vm_send_memory(const struct vhost_memory_table *table);
struct vhost_vring_addr vm_addresses(unsigned index);

/* Calls, agrees on the features and shares the memory. */
void vm_negotiate(void);
void vm_start_queue(unsigned index);

/* Greets, and starts that many queues as they are. */
void vm_start(unsigned queues);

/* ---- The guest ---- */

uint8_t *guest_bytes(uint64_t address);
uint64_t guest_allocate(size_t size);

/* Writes the next descriptor of the ring. With NEXT it leads to the one after. */
uint16_t guest_describe(unsigned index, uint64_t address, size_t length, unsigned flags);

/* Returns whether it kicked, which it does only as asked. */
bool guest_offer(unsigned index, uint16_t head);

/* Each offers one buffer and returns its head. A frame has an empty header. */
uint16_t guest_send(unsigned index, size_t length, unsigned number);
uint16_t guest_post(unsigned index, size_t size);

size_t guest_count_used(unsigned index);
struct vring_used_elem guest_take_used(unsigned index);

/* Reads a frame out of single-descriptor buffers, and returns its length. */
size_t guest_receive(unsigned index, struct virtio_net_hdr_v1 *header, uint8_t *frame);

/* Since the last time that this was asked. */
bool guest_was_called(unsigned index);

#endif
