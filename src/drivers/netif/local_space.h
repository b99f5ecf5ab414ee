/*
 * Grants between two processes. Each end has a view of its grant table and a data region, which its
 * peer can only read, and pages that its peer can also write. Frames number the data first, then
 * the pages.
 */
#ifndef DRIVERS_NETIF_LOCAL_SPACE_H
#define DRIVERS_NETIF_LOCAL_SPACE_H

#include "drivers/netif/grant.h"
#include "drivers/netif/message.h"
#include "os/shared_memory.h"

#define LOCAL_DATA_SIZE (256 * MIB)
#define LOCAL_PEER_SIZE_MAX (1024 * MIB)

/* The region from which an end sends. It is there before the peer, and serves only one. */
struct local_data {
    struct region *region; /* NULL in a zeroed one */
    struct mapping mapping;
    int fd;
    bool shown; /* to a peer, which may keep it for ever */
    bool used;  /* for a peer, so its bytes must not be shown to the next */
};

/*
 * Replaces the region if there is none, or it was shown or used. What is still allocated in the old
 * one becomes private memory. After a failure the old one remains, and must yield nothing more.
 */
int local_data_refresh(struct local_data *data, struct pool *pool);
void local_data_close(struct local_data *data);

struct local_space {
    struct grant_space space;
    struct memory *memory;
    struct grant_view view;
    size_t pages_allocated;
    struct mapping grants;
    struct mapping pages;
    struct mapping peer_grants;
    struct mapping peer_data;
    struct mapping peer_pages;
    struct mapping peer_new_data; /* see renewal.h */
    uint64_t peer_count;          /* of its renewals, when that was offered */
    int grants_fd;
    int pages_fd;
};

/* The space starts with one reference. It uses the table only while it holds grants. */
int local_space_new(struct memory *memory, const struct local_data *data, struct grant_table *table,
                    struct local_space **result);

/* Adds our memory to a message, unless nothing of it is granted. */
void local_space_show(const struct local_space *local, struct local_data *data,
                      struct message *message);

/* Once the message is sent: closes the descriptors that no peer will be shown again. */
void local_space_close_files(struct local_space *local);

/* Maps the memory in a peer's message, if there is any. Returns NULL, or what is wrong. */
const char *local_space_join(struct local_space *local, const struct message *message);

#endif
