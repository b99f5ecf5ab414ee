/* A test's control connection sends and receives messages without waiting. */
#ifndef IPERF_CONTROL_H
#define IPERF_CONTROL_H

#include "iperf/protocol.h"
#include "session/sockets.h"

#define CONTROL_MESSAGE_MAX (JSON_PREFIX + JSON_MAX)

/* Zero it, and set `session`, where failures are left, and `timeout`. */
struct control {
    struct session *session;
    uint64_t timeout;
    struct sheaf_socket *socket;
    struct sheaf_endpoint local;
    struct sheaf_endpoint remote;
    bool readable;
    bool peer_left; /* so it need not be told of a failure */
    size_t input_length;
    size_t output_length; /* what the socket has not taken yet */
    uint8_t input[CONTROL_MESSAGE_MAX];
    uint8_t output[CONTROL_MESSAGE_MAX];
};

/* Takes over a connected socket. */
void control_open(struct control *control, struct sheaf_socket *socket);
void control_close(struct control *control);

bool control_send_bytes(struct control *control, const void *bytes, size_t length);
bool control_send_state(struct control *control, enum state state);
bool control_send_refusal(struct control *control, enum refusal refusal);

/* Takes the reference, which is NULL if memory ran out. */
bool control_send_json(struct control *control, json_t *json);

/* Returns 1 with a message, whose JSON the caller releases; 0 without one; or -1. */
int control_poll(struct control *control, struct message *message);

/* Fails on any message at all. */
bool control_is_quiet(struct control *control);

/* Fails because of a message that was not expected now. */
bool control_reject(struct control *control, const struct message *message);

static inline struct timeout control_start_timeout(const struct control *control)
{
    return timeout_start(control->session, control->socket, control->timeout);
}

/* Fails if the peer has been silent for too long. Otherwise sets when to check again. */
bool control_check_timeout(struct control *control, struct timeout *timeout, uint64_t *deadline);

#endif
