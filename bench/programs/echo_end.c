/*
 * One end of 1-byte round trips on blocking sockets. Unlike kernel_tcp.c, each end is a program of
 * its own, so that each can have a link. It is the server if SECONDS is "serve".
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "os/clock.h"
#include "program.h"

static void serve(int listener, const struct sockaddr_in *address)
{
    must_system(bind(listener, (const struct sockaddr *)address, sizeof *address), "bind");
    must_system(listen(listener, 1), "listen");
    puts("listening");
    must_system(fflush(stdout), "writing");
    const int fd = (int)must_system(accept(listener, NULL, NULL), "accept");
    for (uint8_t byte; must_system(recv(fd, &byte, 1, 0), "recv") > 0;)
        must_system(send(fd, &byte, 1, 0), "send");
}

static void measure(int fd, const struct sockaddr_in *address, uint64_t duration)
{
    must_system(connect(fd, (const struct sockaddr *)address, sizeof *address), "connect");
    const uint64_t start = sheaf_now();
    uint64_t count = 0;
    do {
        uint8_t byte = 1;
        must_system(send(fd, &byte, 1, 0), "send");
        if (must_system(recv(fd, &byte, 1, 0), "recv") == 0)
            fail("the server closed without an answer");
        count++;
    } while (sheaf_now() - start < duration);
    report("round_trip", (double)(sheaf_now() - start) / (double)count);
}

int main(int argc, char **argv)
{
    arguments_expect(argc, "ADDRESS PORT SECONDS");
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons((uint16_t)argument_number(argv[2], UINT16_MAX))};
    if (inet_pton(AF_INET, argv[1], &address.sin_addr) != 1)
        fail("the address is not one of IPv4");
    const int fd = (int)must_system(socket(AF_INET, SOCK_STREAM, 0), "socket");
    if (strcmp(argv[3], "serve") == 0)
        serve(fd, &address);
    else
        measure(fd, &address, argument_duration(argv[3]));
    return 0;
}
