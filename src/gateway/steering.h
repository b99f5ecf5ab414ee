/*
 * Chooses which queue's stack serves a frame of a guest with several queues.
 *
 * TCP and UDP go by the guest's own port, so all that shares a host socket shares a stack,
 * whichever side starts a flow. Fragments and ICMP errors follow their flow. ARP and neighbour
 * discovery go to every stack, since each must learn the guest's MAC address, so each also answers.
 * The first stack serves all the rest.
 */
#ifndef GATEWAY_STEERING_H
#define GATEWAY_STEERING_H

#include "gateway/network.h"

#define QUEUES_MAX 8
#define EVERY_QUEUE QUEUES_MAX

/* So much of a frame's start holds all that matters. */
#define STEERING_HEADERS_SIZE 192

#define STEERING_DATAGRAMS 16

/* Zero it and set the first two fields. */
struct steering {
    const struct network *network;
    unsigned queue_count;
    struct {
        uint32_t id;
        unsigned queue;
    } fragmented[STEERING_DATAGRAMS]; /* the latest datagrams that came in fragments */
    unsigned fragmented_count;        /* it may wrap */
};

unsigned steering_queue_of_port(uint16_t guest_port, unsigned queue_count);

/* Returns a queue or EVERY_QUEUE, for any bytes. */
unsigned steering_choose(struct steering *steering, const uint8_t *frame, size_t length);

#endif
