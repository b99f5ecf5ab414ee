/* Opens and runs the data streams of one test, over TCP or UDP. */
#ifndef IPERF_TRANSFER_H
#define IPERF_TRANSFER_H

#include "iperf/datagram.h"
#include "session/session.h"

struct stream {
    struct transfer *transfer;
    struct sheaf_socket *socket;
    struct sheaf_endpoint local;
    struct sheaf_endpoint remote;
    uint64_t offset;          /* bytes handed to the stack, or taken from it */
    uint64_t acknowledged;    /* TCP: bytes of completed writes */
    size_t writes;            /* TCP: posted and not completed */
    struct arrivals arrivals; /* UDP; a sender uses only the counts */
};

struct transfer {
    struct session *session;
    struct settings settings;
    bool sender;
    bool running;
    bool released;
    bool corrupt;
    struct sheaf_error fault;

    struct stream streams[STREAMS_MAX];
    size_t count;
    struct sheaf_socket *shared;  /* a UDP server's one socket for all streams */
    struct sheaf_endpoint client; /* only this host may open streams on it */

    uint64_t started;
    uint64_t next_send;
    uint64_t unsent;    /* of the test's byte limit */
    uint64_t delivered; /* bytes read, or sent and (with TCP) acknowledged */
    uint64_t verified;

    uint8_t *memory; /* the link's if `link_memory` */
    bool link_memory;
    size_t block;      /* of one read or write */
    size_t writes_max; /* for each stream */
    uint8_t **spare;   /* blocks to fill when verifying: a stack, so that few are ever touched */
    size_t spare_count;
    size_t requests; /* posted and not completed */
};

/* NULL on failure, which is left in the session. */
struct transfer *transfer_new(struct session *session, const struct settings *settings,
                              bool sender);

/*
 * Resets the streams, but closes raw ones that have delivered everything. The transfer frees itself
 * once its last request has completed.
 */
void transfer_release(struct transfer *transfer);

/* Applies the test's TCP options. */
bool transfer_tune(struct transfer *transfer, struct sheaf_socket *socket);

/* Takes over a connected socket, or adds a peer of the shared one. */
struct stream *transfer_add(struct transfer *transfer, struct sheaf_socket *socket);

/* Connects one more stream, and returns its socket; NULL on failure. */
struct sheaf_socket *transfer_connect(struct transfer *transfer, struct sheaf_endpoint server,
                                      uint64_t timeout);

bool transfer_start(struct transfer *transfer, uint64_t now);

/* Sends what is due, and returns when to call again. */
uint64_t transfer_send(struct transfer *transfer, uint64_t now);

/* Whether the test's byte limit was reached and delivered. */
static inline bool transfer_is_complete(const struct transfer *transfer)
{
    return transfer->settings.bytes != 0 && transfer->delivered >= transfer->settings.bytes;
}

struct counts stream_counts(const struct stream *stream);

/* ---- Between transfer.c and the files for TCP and UDP ---- */

bool transfer_tcp_start(struct transfer *transfer);
bool transfer_udp_start(struct transfer *transfer);

/* Both send what `allowance` and the socket permit. True if they could send more at once. */
bool transfer_tcp_send(struct stream *stream, uint64_t allowance);
bool transfer_udp_send(struct stream *stream, uint64_t allowance);

void transfer_request_done(struct transfer *transfer);
void transfer_fail(struct stream *stream, int error);

/* Checks received bytes against the pattern at `offset`, if the test is verified. */
void transfer_verify(struct stream *stream, const uint8_t *bytes, size_t length, uint64_t offset);

/* For a UDP server: opens the shared socket, and accepts the streams of `client` on it. */
bool transfer_accept_udp(struct transfer *transfer, const struct sheaf_endpoint *local,
                         const struct sheaf_endpoint *client);

#endif
