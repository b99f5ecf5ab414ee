/*
 * Puts a plain TCP socket in the place of one whose unread bytes are partly in a ring. Only a peer
 * can add to a socket's input, so a process of its own, called sheaf-relay, becomes that peer. It
 * delivers those bytes, and then copies in both directions until the connection ends. The new
 * socket has the same addresses, but other ports.
 */
#ifndef PRELOAD_LOCAL_RELAY_H
#define PRELOAD_LOCAL_RELAY_H

#include <stdint.h>

/* The unread stream, in the order of the fields. The rest of the socket follows. */
struct relay_start {
    uint64_t before; /* bytes in the socket */
    uint8_t *ring;
    uint32_t offset;
    uint32_t length;
    uint32_t repeated; /* bytes in the socket that the ring has too */
};

/* Call it when the library is loaded, with its path. */
void relay_init(const char *library);

void relay_main(void);

/* Replaces the socket behind `fd`. Returns 0, or -errno with nothing changed. */
int relay_start(int fd, const struct relay_start *start);

#endif
