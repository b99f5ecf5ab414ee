/* Relays over UDP: each read of stdin is a datagram, and each datagram is a write to stdout. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "config/address.h"
#include "netcat/netcat.h"
#include "netcat/stdio_thread.h"
#include "session/sockets.h"

#define SEND_MAX 65507    /* what IPv4 can carry */
#define RECEIVE_MAX 65527 /* what IPv6 can carry */

struct relay {
    struct session *session;
    struct sheaf_socket *socket;
    struct sheaf_endpoint remote; /* port 0 until a listener has received a datagram */
    bool active;

    struct stdio_thread *input;
    struct stdio_job unsent; /* read, and waiting for room; else its length is 0 */
    bool input_ended;
    uint8_t input_block[SEND_MAX];

    struct stdio_thread *output;
    size_t received;
    uint8_t output_blocks[STDIO_JOBS][RECEIVE_MAX];
};

static bool check(struct relay *relay, int result)
{
    return result >= 0 || result == -EAGAIN ||
           sockets_fail(relay->session, "exchange datagrams with", &relay->remote, result);
}

static bool move_input(struct relay *relay)
{
    if (relay->input_ended || relay->remote.port == 0)
        return true;
    if (stdio_thread_collect(relay->input, &relay->unsent) && relay->unsent.length == 0) {
        relay->input_ended = true;
        return true;
    }
    if (relay->unsent.length > 0) {
        const struct sheaf_datagram datagram = {.data = relay->unsent.data,
                                                .length = relay->unsent.length};
        const int result = sheaf_send_datagrams(relay->socket, &datagram, 1);
        if (result < 0)
            return check(relay, result);
        relay->unsent.length = 0;
        relay->active = true;
    }
    if (stdio_thread_pending(relay->input) == 0)
        stdio_thread_submit(relay->input, (struct stdio_job){relay->input_block, SEND_MAX});
    return true;
}

static bool move_output(struct relay *relay)
{
    struct stdio_job job;
    while (stdio_thread_collect(relay->output, &job))
        relay->active = true;
    while (stdio_thread_pending(relay->output) < STDIO_JOBS) {
        struct sheaf_datagram datagram = {
            .data = relay->output_blocks[relay->received % STDIO_JOBS], .length = RECEIVE_MAX};
        const int result = sheaf_recv_datagrams(relay->socket, &datagram, 1);
        if (result < 0)
            return check(relay, result);
        if (relay->remote.port == 0) {
            relay->remote = datagram.peer;
            if (!check(relay, sheaf_connect(relay->socket, &relay->remote)))
                return false;
        }
        /* Others' datagrams may have been queued before the listener chose its peer. */
        if (datagram.peer.port != relay->remote.port ||
            !address_equal(&datagram.peer.address, &relay->remote.address))
            continue;
        relay->received++;
        relay->active = true;
        stdio_thread_submit(relay->output,
                            (struct stdio_job){datagram.data, MIN(datagram.length, RECEIVE_MAX)});
    }
    return true;
}

static void exchange(struct relay *relay, bool listens, uint64_t idle_limit)
{
    struct session *session = relay->session;
    uint64_t deadline = NEVER;
    relay->active = !listens;
    while (move_output(relay) && move_input(relay) &&
           check(relay, sheaf_socket_error(relay->socket)) && !error_is_set(&session->error)) {
        const bool holds_data = stdio_thread_pending(relay->output) > 0 || relay->unsent.length > 0;
        if (idle_limit != 0 && relay->active)
            deadline = sheaf_now() + idle_limit;
        else if (!holds_data && sheaf_now() >= deadline)
            return;
        relay->active = false;
        /* Without a stream to end, a peer that leaves after our input is not a failure. */
        const bool needs_link = relay->remote.port != 0 && (!relay->input_ended || idle_limit == 0);
        const uint64_t until = holds_data ? NEVER : deadline;
        if (!(needs_link ? session_wait_online(session, until) : session_wait(session, until)))
            break;
    }
    stdio_thread_flush(relay->output);
    if (session_interrupted() && !stdio_thread_failed(relay->output))
        session->error = (struct sheaf_error){0};
}

void nc_relay_datagrams(struct session *session, struct sheaf_socket *socket, uint64_t idle_limit)
{
    struct relay *relay = session_allocate(session, sizeof *relay);
    if (relay == NULL) {
        sheaf_close(socket);
        return;
    }
    relay->session = session;
    relay->socket = socket;
    sheaf_socket_endpoints(socket, NULL, &relay->remote);
    relay->input = stdio_thread_new(session, STDIN_FILENO);
    relay->output = stdio_thread_new(session, STDOUT_FILENO);
    if (relay->input != NULL && relay->output != NULL)
        exchange(relay, relay->remote.port == 0, idle_limit);
    stdio_thread_free(relay->input);
    stdio_thread_free(relay->output);
    sheaf_close(socket);
    free(relay);
}
