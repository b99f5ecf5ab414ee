/* Makes, checks and maps the sealed memfds that are shared with another process. */
#ifndef OS_SHARED_MEMORY_H
#define OS_SHARED_MEMORY_H

#include <stddef.h>
#include <stdint.h>

enum peer_access {
    PEER_READS,
    PEER_WRITES,
};

/* A zeroed mapping is empty. */
struct mapping {
    uint8_t *base;
    size_t size;
};

/* Maps `size` zero bytes, which cost nothing until touched. A descriptor, or a negated errno. */
int shared_memory_new(const char *name, size_t size, enum peer_access access,
                      struct mapping *mapping);

/*
 * Maps all of a peer's memory, for the `access` that it gave us. -EPERM if touching it could ever
 * fault, because it could shrink or is no plain memfd; -EFBIG if it is empty or above `limit`.
 */
int shared_memory_map(int fd, size_t limit, enum peer_access access, struct mapping *mapping);

/* The same for any file, and so an access may raise SIGBUS. */
int shared_memory_map_unsealed(int fd, size_t limit, enum peer_access access,
                               struct mapping *mapping);

/*
 * The `size` bytes at `base`, which map `fd` from `offset` on, keep their place and content, but
 * nobody else sees what is written there from now on. Other threads may be writing. A failure
 * changes nothing.
 */
int shared_memory_make_private(int fd, size_t offset, void *base, size_t size);

/* Accepts NULL. */
void shared_memory_unmap(void *base, size_t size);

#endif
