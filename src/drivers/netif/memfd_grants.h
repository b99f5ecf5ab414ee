/*
 * Implements grants between two processes with sealed memfds. Each end has three: its grant table
 * and its data region, which the peer can only read, and pages that the peer can also write. Frame
 * numbers count the pages of the data region first, then the writable pages. There is no
 * hypervisor, so the end that uses a grant checks it.
 */
#ifndef DRIVERS_NETIF_MEMFD_GRANTS_H
#define DRIVERS_NETIF_MEMFD_GRANTS_H

#include "drivers/netif/grant_table.h"
#include "drivers/netif/unix_message.h"
#include "os/shared_memory.h"

#define KEY_MEMFD_SWAP "feature-new-data"

#define DATA_MEMFD_SIZE (256 * MIB)
#define PEER_MEMFD_SIZE_MAX (1024 * MIB)

/* The region from which an end sends. It exists before a peer does, and serves only one. */
struct data_memfd {
    struct region *region; /* NULL in a zeroed one */
    struct mapping mapping;
    int fd;
    bool shown;             /* to a peer, which may keep it for ever */
    bool used;              /* for a peer, so its bytes must not be shown to the next */
    uint8_t *private_pages; /* NULL, or a bit for each page that the peer no longer sees */
};

/*
 * Replaces the region if there is none, or it was shown or used. What is still allocated in the old
 * one becomes private memory. After a failure the old one remains, and must yield nothing more.
 */
int data_memfd_refresh(struct data_memfd *data, struct pool *pool);
void data_memfd_close(struct data_memfd *data);

/* Hides what is written to these pages from now on. They must never be sent from in place again. */
int data_memfd_make_private(struct data_memfd *data, const uint8_t *pages, size_t size);

struct memfd_grants {
    struct grant_space space;
    struct memory *memory;
    struct data_memfd *data; /* while connected */
    struct grant_view view;
    size_t pages_allocated;
    struct mapping grants;
    struct mapping pages;
    struct mapping peer_grants;
    struct mapping peer_data;
    struct mapping peer_pages;
    int grants_fd;
    int pages_fd;

    /* For memfd_swap.c. */
    struct region_shrinker shrinker;
    int socket;
    struct mapping offered; /* ours, until the peer has answered */
    int offered_fd;
    struct mapping peer_new_data;
    uint64_t peer_count; /* of its swaps, when that was offered */
};

/* The space starts with one reference. It uses the table only while it holds grants. */
int memfd_grants_new(struct memory *memory, struct data_memfd *data, struct grant_table *table,
                     struct memfd_grants **result);

/* Adds our memory to a message, unless nothing of it is granted. */
void memfd_grants_share(const struct memfd_grants *memfds, struct message *message);

/* Once the message is sent: closes the descriptors that no peer will be shown again. */
void memfd_grants_close_files(struct memfd_grants *memfds);

/* Maps the memory in a peer's message, if there is any. Returns NULL, or what is wrong. */
const char *memfd_grants_join(struct memfd_grants *memfds, const struct message *message);

/* ---- memfd_swap.c ---- */

/* Call it once the peer's memory has come, with the keys that came with it. */
void memfd_swap_start(struct memfd_grants *memfds, int socket, const struct message *peer_keys);
void memfd_swap_stop(struct memfd_grants *memfds);

/* Acts on a message that came while the link was up. Returns NULL, or why the link must close. */
const char *memfd_swap_take_message(struct memfd_grants *memfds, const struct message *message);

/* Answers an offer whose descriptor could not be received. */
void memfd_swap_decline(const struct memfd_grants *memfds);

#endif
