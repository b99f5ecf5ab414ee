#include "iperf/control.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define KEEPALIVE_IDLE (2 * SECOND)
#define KEEPALIVE_PROBES 60

/* Returns 0 if the socket took all the output, or else a negated errno. */
static ptrdiff_t flush(struct control *control)
{
    while (control->output_length > 0) {
        const ptrdiff_t sent = sheaf_send(control->socket, control->output, control->output_length);
        if (sent <= 0)
            return sent;
        control->output_length -= (size_t)sent;
        memmove(control->output, control->output + sent, control->output_length);
    }
    return 0;
}

static void on_event(struct sheaf_socket *socket, unsigned events, void *context)
{
    (void)socket;
    struct control *control = context;
    if ((events & (SHEAF_READABLE | SHEAF_FAILED)) != 0)
        control->readable = true;
    if ((events & SHEAF_WRITABLE) != 0)
        flush(control);
}

void control_open(struct control *control, struct sheaf_socket *socket)
{
    control->socket = socket;
    control->readable = true;
    sheaf_socket_endpoints(socket, &control->local, &control->remote);
    sheaf_set_option(socket, SHEAF_NO_DELAY, 1);
    /* An idle connection probes its peer, and so learns soon of one that restarted. */
    sheaf_set_option(socket, SHEAF_KEEPALIVE_INTERVAL, KEEPALIVE_IDLE);
    sheaf_set_option(socket, SHEAF_KEEPALIVE_PROBES, KEEPALIVE_PROBES);
    sheaf_set_option(socket, SHEAF_KEEPALIVE, KEEPALIVE_IDLE);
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

bool control_check_timeout(struct control *control, struct timeout *timeout, uint64_t *deadline)
{
    if (timeout_has_passed(timeout))
        return fail_with(&control->session->error,
                         "the peer did not answer for %g s; check it, or raise --rcv-timeout",
                         (double)control->timeout / (double)SECOND);
    *deadline = timeout_next_check(timeout);
    return true;
}

/* `error` is 0 at the end of the stream. */
static bool fail_socket(struct control *control, ptrdiff_t error)
{
    control->peer_left = true;
    if (error == 0)
        return fail_with(&control->session->error,
                         "the peer closed the control connection; see its output");
    return sockets_fail(control->session, "continue the test with", &control->remote, (int)error);
}

bool control_send_bytes(struct control *control, const void *bytes, size_t length)
{
    if (length > sizeof control->output - control->output_length)
        return fail_with(&control->session->error,
                         "the peer does not read the control connection; is it iperf3?");
    memcpy(control->output + control->output_length, bytes, length);
    control->output_length += length;
    const ptrdiff_t result = flush(control);
    /* After a failure, the peer may have said why before it left. */
    return result == 0 || result == -EAGAIN ||
           (control_is_quiet(control) && fail_socket(control, result));
}

bool control_send_state(struct control *control, enum state state)
{
    return control_send_bytes(control, &(uint8_t){(uint8_t)state}, 1);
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

int control_poll(struct control *control, struct message *message)
{
    struct sheaf_error *error = &control->session->error;
    ptrdiff_t used;
    /* The input has room in here, since a full one holds a whole message. */
    while ((used = protocol_parse(control->input, control->input_length, message, error)) == 0) {
        const ptrdiff_t got =
            !control->readable ? -EAGAIN
                               : sheaf_recv(control->socket, control->input + control->input_length,
                                            sizeof control->input - control->input_length);
        control->readable = got != -EAGAIN;
        if (got == -EAGAIN)
            return 0;
        if (got <= 0) {
            fail_socket(control, got);
            return -1;
        }
        control->input_length += (size_t)got;
    }
    if (used < 0)
        return -1;
    control->input_length -= (size_t)used;
    memmove(control->input, control->input + used, control->input_length);
    return 1;
}

bool control_reject(struct control *control, const struct message *message)
{
    const enum state state = message->state;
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
    if (result <= 0)
        return result == 0;
    control_reject(control, &message);
    json_decref(message.json);
    return false;
}
