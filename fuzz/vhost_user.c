/* A frontend that sends anything to a running device, while frames are borrowed. */
#include "drivers/vhost/vm.h"

#define STEP_SIZE 4
#define STEPS_MAX 32

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The input is laid over a payload that is right, since it could never guess an address. */
static union vhost_payload payload_from(uint8_t request, const uint8_t *bytes, size_t size)
{
    union vhost_payload payload;
    memset(&payload, 0, sizeof payload);
    if (request == VHOST_SET_MEM_TABLE)
        payload.table = vm_table();
    else if (request == VHOST_SET_VRING_ADDR)
        payload.addresses = vm_addresses(FROM_GUEST);
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)&payload)[i] ^= bytes[i];
    return payload;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct socket_fixture *fixture = &vm.fixture;
    const uint8_t *end = data + size;
    vm_init();
    vm_start(2);
    for (unsigned count = 0; count < STEPS_MAX && end - data >= STEP_SIZE; count++) {
        const uint8_t *step = data;
        const size_t length = MIN(step[1], (size_t)(end - step) - STEP_SIZE);
        const union vhost_payload payload = payload_from(step[0], step + STEP_SIZE, length);
        data += STEP_SIZE + length;
        if (step[3] & 1)
            guest_send(FROM_GUEST, 60, 0);
        if (step[3] & 2) {
            guest_post(TO_GUEST, 100);
            link_send(fixture->link, fixture_numbered_frame(fixture, 60, 0));
        }
        while ((step[3] & 4) && fixture->received.head) {
            (void)chain_checksum(fixture->pool, &fixture->received.head->chain, 0);
            packet_free(fixture->pool, packet_queue_pop(&fixture->received));
        }
        if (step[3] & 8)
            vm_connect();
        if (step[3] & 16)
            (void)unix_send(vm.socket, step + STEP_SIZE, length, NULL);
        else
            vm_send(step[0], &payload, length, step[2] & 0x80 ? vm.memory_fd : vm.queues[0].kick,
                    step[2] % 10);
        assert_in_range(fixture->link->device->caps.mtu, LINK_MTU_MIN, LINK_MTU_MAX);
    }
    vm_finish();
    return 0;
}
