/* A scripted peer. It drives the rings with Xen's own macros, and breaks any rule on request. */
#ifndef TESTS_DRIVERS_NETIF_SCRIPTED_PEER_H
#define TESTS_DRIVERS_NETIF_SCRIPTED_PEER_H

#include "drivers/netif/ring_fixture.h"
#include "drivers/netif/unix_message.h"
#include "os/shared_memory.h"

#define __XEN_INTERFACE_VERSION__ 0x00040e00
#include <xen/xen.h>

#include <xen/grant_table.h>
#include <xen/io/netif.h>
#include <xen/io/xenbus.h>

#define xen_mb() atomic_thread_fence(memory_order_seq_cst)
#define xen_rmb() xen_mb()
#define xen_wmb() xen_mb()

/* Grants that never change: the data's pages, which hold the pattern, and the writable pages. */
#define SCRIPT_DATA_PAGES 32U
#define SCRIPT_DATA_GRANT 8U
#define SCRIPT_TX_RING_GRANT 100U /* the RX ring has the next */
#define SCRIPT_BUFFER_GRANT 102U
#define SCRIPT_BUFFERS 32U

#define SCRIPT_RESPONSES_APART 3200 /* the offset of that index in a ring of run slots */

#define SCRIPT_FEATURES "feature-sg=1\nfeature-gso-tcpv4=1\n"
#define SCRIPT_DESCRIPTORS "fd-doorbell=0\nfd-grants=1\nfd-data=2\nfd-pages=3\n"
#define SCRIPT_FRONTEND_KEYS                                                \
    SCRIPT_FEATURES SCRIPT_DESCRIPTORS "tx-ring-ref=100\nrx-ring-ref=101\n" \
                                       "request-rx-copy=1\nfeature-rx-notify=1\n"

enum script_descriptor {
    SCRIPT_DOORBELL,
    SCRIPT_GRANTS,
    SCRIPT_DATA,
    SCRIPT_PAGES,
};

/* What the script plays. */
enum script_part {
    PLAY_FRONTEND,
    PLAY_BACKEND,
    PLAY_REVERSE_FRONTEND,
    PLAY_REVERSE_BACKEND,
    PLAY_RUNS_FRONTEND,    /* with run slots, which it sends and never answers */
    PLAY_BIG_TCP_FRONTEND, /* with run slots on both rings, and sizes of 24 bits */
    PLAY_COUNT,
};

struct script {
    struct fixture fixture;
    struct end *end; /* the one under test */
    enum script_part part;
    int socket;
    struct descriptors own;
    struct mapping grants;
    struct mapping data;
    struct mapping pages;
    struct mapping peer_grants;
    struct mapping peer_data;
    struct mapping peer_pages;
    struct message heard; /* the latest, with its descriptors */
    netif_tx_front_ring_t tx_front;
    netif_tx_back_ring_t tx_back;
    netif_rx_front_ring_t rx_front;
    netif_rx_back_ring_t rx_back;
};

/* Makes the fixture and the script's memory. Its own rings start at index `start`. */
void script_init(struct script *script, enum script_part part, uint32_t start);

/* Opens the end under test, and joins it by a socket. */
void script_connect(struct script *script);

/* Does an honest handshake, and sees the link up. */
void script_handshake(struct script *script);

/* All three, with the indices about to wrap. */
void script_start(struct script *script, enum script_part part);
void script_finish(struct script *script);

/* Sends a message, with the script's descriptors if it names any, and lets the end run. */
void script_send(struct script *script, const char *text);

/* Reads one message into `heard`, and returns its state. */
uint32_t script_receive(struct script *script);
uint32_t script_received_number(const struct script *script, const char *key);
void script_hang_up(struct script *script);

/* The page behind a grant of the end under test, which must allow the access. */
uint8_t *script_page(const struct script *script, uint32_t grant, bool writable);

/* Adds a slot to the transmit ring. `page` counts the script's data pages. */
void script_request(struct script *script, unsigned page, unsigned offset, unsigned size,
                    unsigned flags);
void script_extra(struct script *script, struct netif_extra_info extra);

/* Publishes all that was added to any ring, and lets the end run. */
void script_push(struct script *script);

#endif
