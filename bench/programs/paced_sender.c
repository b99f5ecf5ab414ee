/* Sends BITS a second to PORT on Linux's loopback, in bursts of BLOCKS writes of 1 MiB. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

#include "os/clock.h"
#include "program.h"

int main(int argc, char **argv)
{
    arguments_expect(argc, "SECONDS BITS BLOCKS PORT");
    const uint64_t duration = argument_duration(argv[1]);
    const uint64_t rate = argument_number(argv[2], UINT64_MAX);
    const uint64_t blocks = argument_number(argv[3], 1000);
    const struct sockaddr_in address = {.sin_family = AF_INET,
                                        .sin_port =
                                            htons((uint16_t)argument_number(argv[4], UINT16_MAX)),
                                        .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    const uint8_t *block = map_private(MIB);
    const int fd = (int)must_system(socket(AF_INET, SOCK_STREAM, 0), "socket");
    must_system(setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "cubic", strlen("cubic")),
                "choosing CUBIC");
    must_system(connect(fd, (const struct sockaddr *)&address, sizeof address), "connect");

    const uint64_t interval = blocks * MIB * 8 * SECOND / MAX(rate, 1);
    const uint64_t start = sheaf_now();
    for (uint64_t due = start; sheaf_now() < start + duration; due += interval) {
        const struct timespec time = {(time_t)(due / SECOND), (long)(due % SECOND)};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
        for (uint64_t i = 0; i < blocks; i++)
            must_system(send(fd, block, MIB, 0), "send");
    }
    return 0;
}
