/*
 * Remembers which datagrams the stack's process has lately accepted, so that a busy sender need not
 * ask about each. A datagram is like another if it has the same socket, destination address and
 * control messages, and is no longer. An entry lasts for at most 8 ms, which bounds how late a
 * sender learns of an error that comes from a link or another process. No call needs the lock.
 */
#ifndef PRELOAD_SHARED_SENT_CACHE_H
#define PRELOAD_SHARED_SENT_CACHE_H

#include "preload/shared/message.h"

/* The envelope has zeros past its name. */
uint64_t sent_cache_key(int fd, const struct envelope *envelope);

bool sent_cache_covers(uint64_t key, size_t length);
void sent_cache_add(uint64_t key, size_t length);

/* Call it when this process changes a socket. */
void sent_cache_clear(void);

#endif
