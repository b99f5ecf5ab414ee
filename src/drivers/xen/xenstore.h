/* Reads, writes and watches keys in xenstore. Every call waits for its answer. */
#ifndef DRIVERS_XEN_XENSTORE_H
#define DRIVERS_XEN_XENSTORE_H

#include "drivers/xen/libraries.h"

#define XENSTORE_DIRECTORY_SIZE 128

struct xenstore {
    struct xs_handle *handle;
    int watch_fd; /* readable once a watched key has changed */
    char *value;  /* the latest that was read */
};

/* Close it after a failure too. */
int xenstore_open(struct xenstore *store, struct sheaf_error *error);
void xenstore_close(struct xenstore *store);

/* The value, until the next read; or NULL, with errno set. */
const char *xenstore_read(struct xenstore *store, const char *directory, const char *key);
bool xenstore_read_number(struct xenstore *store, const char *directory, const char *key,
                          uint32_t *number);

/* These leave errno set when they fail. */
bool xenstore_write(struct xenstore *store, const char *directory, const char *key,
                    const char *value);
bool xenstore_write_number(struct xenstore *store, const char *directory, const char *key,
                           uint32_t number);
bool xenstore_watch(struct xenstore *store, const char *directory, const char *key);

void xenstore_remove(struct xenstore *store, const char *directory, const char *key);

/*
 * Locks a number, which only one connection in this domain can hold, until it is closed or its
 * process dies. False if another holds it.
 */
bool xenstore_lock(struct xenstore *store, uint32_t number);

#endif
