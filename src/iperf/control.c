/* A test's control connection. */
#include "iperf/control.h"

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "session/sockets.h"

static void on_event(struct sheaf_socket *socket, unsigned events, void *context)
{
    (void)socket;
    struct control *control = context;
    if ((events & (SHEAF_READABLE | SHEAF_FAILED)) != 0)
        control->readable = true;
}

void control_open(struct control *control, struct session *session, struct sheaf_socket *socket,
                  uint64_t timeout)
{
    control->session = session;
    control->socket = socket;
    control->timeout = timeout;
    control->outages_allowed = UINT_MAX;
    control->readable = true;
    control->peer_left = false;
    control->filled = 0;
    sheaf_socket_endpoints(socket, &control->local, &control->remote);
    sheaf_set_option(socket, SHEAF_NO_DELAY, 1);
    sockets_keep_alive(socket);
    sheaf_socket_watch(socket, on_event, control);
}

void control_close(struct control *control)
{
    if (control->socket == NULL)
        return;
    /* Unread bytes would turn the close into a reset, which could overtake our last message. */
    sheaf_recv(control->socket, control->input, sizeof control->input);
    if (control->session->down_since == NEVER)
        sheaf_close(control->socket);
    else
        sheaf_abort(control->socket);
    control->socket = NULL;
}

void control_forbid_outage(struct control *control)
{
    control->outages_allowed = control->session->outages;
}

bool control_wait(struct control *control, uint64_t deadline)
{
    struct session *session = control->session;
    if (session->outages > control->outages_allowed)
        return fail_with(&session->error,
                         "the link went down during the test; run the client again");
    return session_wait_online(session, deadline);
}

static bool fail_silent(struct control *control)
{
    return fail_with(&control->session->error,
                     "the peer did not answer for %g s; check it, or raise --rcv-timeout",
                     (double)control->timeout / (double)SECOND);
}

static bool fail_socket(struct control *control, ptrdiff_t error)
{
    control->peer_left = true;
    return sockets_fail(control->session, "go on with the test with", &control->remote, (int)error);
}

bool control_send_bytes(struct control *control, const void *bytes, size_t length)
{
    struct timeout timeout = control_start_timeout(control);
    for (size_t done = 0; done < length;) {
        const ptrdiff_t sent =
            sheaf_send(control->socket, (const uint8_t *)bytes + done, length - done);
        if (sent > 0)
            done += (size_t)sent;
        else if (sent != -EAGAIN) /* the peer may have said why before it left */
            return control_is_quiet(control) && fail_socket(control, sent);
        else if (timeout_has_passed(&timeout))
            return fail_silent(control);
        else if (!control_wait(control, timeout_next_check(&timeout)))
            return false;
    }
    return true;
}

bool control_send_state(struct control *control, enum state state)
{
    const uint8_t byte = (uint8_t)state;
    return control_send_bytes(control, &byte, 1);
}

bool control_send_refusal(struct control *control, enum refusal refusal)
{
    const uint32_t numbers[] = {htonl(refusal), 0};
    uint8_t bytes[1 + sizeof numbers] = {STATE_SERVER_ERROR};
    memcpy(bytes + 1, numbers, sizeof numbers);
    return control_send_bytes(control, bytes, sizeof bytes);
}

bool control_send_json(struct control *control, json_t *json)
{
    char *text = json_dumps(json, JSON_COMPACT);
    json_decref(json);
    if (text == NULL)
        return fail_with(&control->session->error, "out of memory");
    const size_t length = strlen(text);
    const uint32_t prefix = htonl((uint32_t)length);
    const bool sent = control_send_bytes(control, &prefix, sizeof prefix) &&
                      control_send_bytes(control, text, length);
    free(text);
    return sent;
}

/* Returns as control_poll() does. The input always has room: a full one holds a whole message. */
static int read_more(struct control *control)
{
    if (!control->readable)
        return 0;
    const ptrdiff_t got = sheaf_recv(control->socket, control->input + control->filled,
                                     sizeof control->input - control->filled);
    if (got > 0) {
        control->filled += (size_t)got;
        return 1;
    }
    if (got == -EAGAIN) {
        control->readable = false;
        return 0;
    }
    control->peer_left = true;
    if (got == 0)
        fail_with(&control->session->error,
                  "the peer closed the control connection; see its output");
    else
        fail_socket(control, got);
    return -1;
}

int control_poll(struct control *control, struct message *message)
{
    for (;;) {
        const ptrdiff_t used =
            protocol_parse(control->input, control->filled, message, &control->session->error);
        if (used < 0)
            return -1;
        if (used > 0) {
            control->filled -= (size_t)used;
            memmove(control->input, control->input + used, control->filled);
            return 1;
        }
        const int result = read_more(control);
        if (result <= 0)
            return result;
    }
}

bool control_reject(struct control *control, struct message *message)
{
    const enum state state = message->state;
    json_decref(message->json);
    message->json = NULL;
    if (state == STATE_ACCESS_DENIED || state == STATE_SERVER_ERROR ||
        state == STATE_SERVER_TERMINATE || state == STATE_CLIENT_TERMINATE) {
        control->peer_left = true;
        session_expect_link_down(control->session, true);
    }
    return protocol_explain(message, &control->session->error);
}

bool control_is_quiet(struct control *control)
{
    struct message message;
    const int result = control_poll(control, &message);
    return result == 0 || (result > 0 && control_reject(control, &message));
}

bool control_next_message(struct control *control, struct message *message)
{
    struct timeout timeout = control_start_timeout(control);
    for (;;) {
        const int result = control_poll(control, message);
        if (result != 0)
            return result > 0;
        if (timeout_has_passed(&timeout))
            return fail_silent(control);
        if (!control_wait(control, timeout_next_check(&timeout)))
            return false;
    }
}

bool control_expect(struct control *control, enum state state)
{
    struct message message;
    return control_next_message(control, &message) &&
           (message.state == state || control_reject(control, &message));
}

json_t *control_expect_json(struct control *control)
{
    struct message message;
    if (!control_next_message(control, &message))
        return NULL;
    if (message.json == NULL)
        control_reject(control, &message);
    return message.json;
}
