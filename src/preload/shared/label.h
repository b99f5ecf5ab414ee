/*
 * Labels both ends of a shared socket, by binding them to abstract names. The program's end is
 * labelled when it is made, so that any process can tell what a descriptor is. The relay's end is
 * labelled once the socket is connected, listens or has failed to connect. The program reads that
 * with getpeername(), which is quick and still works when the relay is gone. No call needs the
 * lock.
 */
#ifndef PRELOAD_SHARED_LABEL_H
#define PRELOAD_SHARED_LABEL_H

#include <netinet/in.h>
#include <stdbool.h>
#include <string.h>

union inet_name {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

enum label_kind {
    LABEL_NONE,
    /* The program's end */
    LABEL_STREAM,
    LABEL_DATAGRAM,
    /* The relay's end */
    LABEL_CONNECTED,
    LABEL_LISTENING,
    LABEL_FAILED,
};

struct label {
    uint64_t unique;
    union inet_name
        local; /* the program's end has only the family; after a failure, as it was bound */
    union inet_name peer;
    uint16_t kind;
    uint16_t error; /* for LABEL_FAILED */
};

static inline socklen_t inet_name_length(const union inet_name *name)
{
    return name->any.sa_family == AF_INET ? sizeof name->v4 : sizeof name->v6;
}

/* Writes as much as `*length` allows, and sets that to the whole size. */
static inline void inet_name_export(const union inet_name *name, struct sockaddr *address,
                                    socklen_t *length)
{
    const socklen_t size = inet_name_length(name);
    if (*length)
        memcpy(address, name, *length < size ? *length : size);
    *length = size;
}

/* An end takes only one label. Returns 0 or -errno. */
int label_write(int fd, struct label label);

/* These return the label of `fd` and that of its other end. They keep errno. */
struct label label_read(int fd);
struct label label_read_peer(int fd);

/* Turns the Unix socket's -ECONNRESET into the reason why a connection could not be made. */
int label_translate_error(int fd, int error);

#endif
