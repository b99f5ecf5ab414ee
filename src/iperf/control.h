/* A test's control connection. Calls run the loop until they are done, and note failures. */
#ifndef IPERF_CONTROL_H
#define IPERF_CONTROL_H

#include "iperf/protocol.h"
#include "session/timeout.h"

struct control {
    struct session *session;
    struct sheaf_socket *socket;
    struct sheaf_endpoint local;
    struct sheaf_endpoint remote;
    uint64_t timeout;
    unsigned outages_allowed; /* of the session's count */
    bool readable;
    bool peer_left; /* it needs no farewell */
    size_t filled;
    uint8_t input[JSON_PREFIX + JSON_MAX];
};

/* Takes over a connected socket. */
void control_open(struct control *control, struct session *session, struct sheaf_socket *socket,
                  uint64_t timeout);
void control_close(struct control *control);

/* Makes the test fail as soon as its links go down, rather than wait for them to return. */
void control_forbid_outage(struct control *control);

/* One turn of the loop. */
bool control_wait(struct control *control, uint64_t deadline);

bool control_send_bytes(struct control *control, const void *bytes, size_t length);
bool control_send_state(struct control *control, enum state state);
bool control_send_refusal(struct control *control, enum refusal refusal);

/* Takes the reference, which is NULL if memory ran out. */
bool control_send_json(struct control *control, json_t *json);

/* Never waits. Returns 1 with a message, 0 without one, or -1. */
int control_poll(struct control *control, struct message *message);

/* Fails on any message at all. */
bool control_is_quiet(struct control *control);

/* The rest wait for the next message, and the last two fail if it is another than they expect. */
bool control_next_message(struct control *control, struct message *message);
bool control_expect(struct control *control, enum state state);
json_t *control_expect_json(struct control *control);

/* Fails because of a message that came out of turn, and releases it. */
bool control_reject(struct control *control, struct message *message);

static inline struct timeout control_start_timeout(const struct control *control)
{
    return timeout_start(control->session, control->socket, control->timeout);
}

#endif
