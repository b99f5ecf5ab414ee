/*
 * Keys go through libxenstore, but watches go straight to the kernel's device. For a watch the
 * library would start a thread, which the gateway's sandbox would not cover.
 */
#include "drivers/xen/xenstore.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "drivers/netif/xenbus.h"

#define PATH_SIZE (XENSTORE_DIRECTORY_SIZE + KEY_SIZE)

int xenstore_open(struct xenstore *store, struct sheaf_error *error)
{
    *store =
        (struct xenstore){.watch_fd = open("/dev/xen/xenbus", O_RDWR | O_NONBLOCK | O_CLOEXEC)};
    if (store->watch_fd < 0)
        return xen_explain_open_failure(error, "xenbus", "xenfs");
    store->handle = xen.xs_open(0);
    if (!store->handle)
        return error_set(error, -EIO, "cannot reach xenstore: %s; start xenstored",
                         strerror(errno));
    return 0;
}

void xenstore_close(struct xenstore *store)
{
    xen.xs_close(store->handle);
    if (store->watch_fd >= 0)
        close(store->watch_fd);
    free(store->value);
}

static const char *join(char path[PATH_SIZE], const char *directory, const char *key)
{
    (void)snprintf(path, PATH_SIZE, "%s%s%s", directory, *directory && *key ? "/" : "", key);
    return path;
}

const char *xenstore_read(struct xenstore *store, const char *directory, const char *key)
{
    char path[PATH_SIZE];
    free(store->value);
    store->value = xen.xs_read(store->handle, XBT_NULL, join(path, directory, key), NULL);
    return store->value;
}

bool xenstore_read_number(struct xenstore *store, const char *directory, const char *key,
                          uint32_t *number)
{
    return key_parse(xenstore_read(store, directory, key), number);
}

bool xenstore_write(struct xenstore *store, const char *directory, const char *key,
                    const char *value)
{
    char path[PATH_SIZE];
    return xen.xs_write(store->handle, XBT_NULL, join(path, directory, key), value,
                        (unsigned)strlen(value));
}

bool xenstore_write_number(struct xenstore *store, const char *directory, const char *key,
                           uint32_t number)
{
    char text[sizeof "4294967295"];
    (void)snprintf(text, sizeof text, "%u", number);
    return xenstore_write(store, directory, key, text);
}

void xenstore_remove(struct xenstore *store, const char *directory, const char *key)
{
    char path[PATH_SIZE];
    xen.xs_rm(store->handle, XBT_NULL, join(path, directory, key));
}

/* The body is a path and a token, which is empty here. */
bool xenstore_watch(struct xenstore *store, const char *directory, const char *key)
{
    struct {
        struct xsd_sockmsg header;
        char body[PATH_SIZE + 1];
    } request = {.header.type = XS_WATCH};
    request.header.len = (uint32_t)strlen(join(request.body, directory, key)) + 2;
    return write(store->watch_fd, &request, sizeof request.header + request.header.len) > 0;
}

/* A lock on one byte of the device needs no file of ours, and holds across namespaces. */
bool xenstore_lock(struct xenstore *store, uint32_t number)
{
    struct flock range = {.l_type = F_UNLCK};
    fcntl(store->watch_fd, F_OFD_SETLK, &range);
    range = (struct flock){.l_type = F_WRLCK, .l_start = number, .l_len = 1};
    return fcntl(store->watch_fd, F_OFD_SETLK, &range) == 0;
}
