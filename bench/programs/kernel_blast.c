/* Sends one 64-byte UDP frame out of a device, over and over, for Linux to forward. */
#include <net/if.h>
#include <netpacket/packet.h>
#include <sys/socket.h>

#include "os/clock.h"
#include "program.h"
#include "wire/ethernet.h"
#include "wire/ip.h"

#define FRAME_SIZE 64
#define BURST 64
#define DISCARD_PORT 9

static void write_frame(uint8_t frame[FRAME_SIZE])
{
    const struct ip_header header = {
        .source = ip_from_v4((const uint8_t[]){192, 0, 2, 2}),
        .destination = ip_from_v4((const uint8_t[]){198, 51, 100, 2}),
        .payload_length = FRAME_SIZE - ETHERNET_HEADER_SIZE - IPV4_HEADER_SIZE,
        .protocol = PROTOCOL_UDP,
        .hop_limit = 64,
    };
    uint8_t *udp = frame + ETHERNET_HEADER_SIZE + IPV4_HEADER_SIZE;
    ethernet_set_destination(frame, &(struct mac_address){{2, 0, 0, 0, 0, 1}});
    ethernet_emit(frame, &(struct mac_address){{2, 0, 0, 0, 0, 2}}, ETHERNET_IPV4);
    ipv4_emit(&header, frame + ETHERNET_HEADER_SIZE);
    store16(udp, DISCARD_PORT);
    store16(udp + 2, DISCARD_PORT);
    store16(udp + 4, (uint16_t)header.payload_length);
}

int main(int argc, char **argv)
{
    arguments_expect(argc, "SECONDS DEVICE");
    const uint64_t duration = argument_duration(argv[1]);
    const int on = 1;
    const int fd = (int)must_system(socket(AF_PACKET, SOCK_RAW, 0), "a packet socket");
    const struct sockaddr_ll device = {.sll_family = AF_PACKET,
                                       .sll_ifindex = (int)if_nametoindex(argv[2])};
    must_system(bind(fd, (const struct sockaddr *)&device, sizeof device), "bind");
    must_system(setsockopt(fd, SOL_PACKET, PACKET_QDISC_BYPASS, &on, sizeof on), "setsockopt");

    uint8_t frame[FRAME_SIZE] = {0};
    struct iovec piece = {frame, sizeof frame};
    struct mmsghdr burst[BURST];
    write_frame(frame);
    for (size_t i = 0; i < BURST; i++)
        burst[i] = (struct mmsghdr){.msg_hdr = {.msg_iov = &piece, .msg_iovlen = 1}};

    const uint64_t start = sheaf_now();
    uint64_t sent = 0;
    uint64_t now;
    while ((now = sheaf_now()) < start + duration) {
        const int count = sendmmsg(fd, burst, BURST, 0); /* it fails while the queue is full */
        sent += (uint64_t)MAX(count, 0);
    }
    report("seconds", (double)(now - start) / SECOND);
    report_rate("offered", sent, now - start);
    return 0;
}
