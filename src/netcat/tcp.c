/*
 * Relays over TCP. Stdin is read into the link's memory and sent from there; payload is placed
 * in posted reads and written to stdout from there.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/util.h"
#include "netcat/netcat.h"
#include "netcat/stdio_thread.h"
#include "session/sockets.h"

#define INPUT_BLOCK (64 * KIB)
#define INPUT_BLOCKS 128
#define READ_AHEAD 8
#define OUTPUT_BLOCK (128 * KIB)
#define OUTPUT_BLOCKS (STDIO_JOBS - 1) /* one more job takes the rest at the end */
#define KEEPALIVE_IDLE (7200 * SECOND)
#define LAST_ACK_WAIT_MAX SECOND

struct relay {
    struct session *session;
    struct sheaf_socket *socket; /* NULL once it is closed */
    bool is_released;            /* it only waits for completions, to be freed */
    struct sheaf_endpoint remote;
    int error;
    bool finished;
    bool active; /* data moved since the last check */

    struct stdio_thread *input;
    uint8_t *input_memory;
    uint8_t *spare[INPUT_BLOCKS]; /* a stack, so that few blocks are ever touched */
    size_t spare_count;
    size_t writes;
    uint64_t unacknowledged;
    bool input_ended;

    struct stdio_thread *output;
    uint8_t *output_memory;
    uint8_t *unread;
    uint64_t received;
    size_t reads;
    bool reads_stopped;
    bool peer_ended;
    bool output_closed;
};

static void free_if_unused(struct relay *relay)
{
    if (!relay->is_released || relay->reads > 0 || relay->writes > 0)
        return;
    sheaf_buffer_free(relay->session->stack, relay->input_memory);
    free(relay->output_memory);
    free(relay->unread);
    free(relay);
}

static void record_error(struct relay *relay, ptrdiff_t result)
{
    if (result < 0 && result != -ECANCELED && relay->error == 0)
        relay->error = (int)result;
}

static void on_event(struct sheaf_socket *socket, unsigned events, void *context)
{
    struct relay *relay = context;
    if ((events & SHEAF_FINISHED) != 0)
        relay->finished = true;
    if ((events & SHEAF_FAILED) != 0)
        record_error(relay, sheaf_socket_error(socket));
}

static void on_written(const struct sheaf_completion *completion, void *context)
{
    struct relay *relay = context;
    relay->writes--;
    relay->spare[relay->spare_count++] = completion->buffer;
    relay->active = true;
    if (completion->result > 0)
        relay->unacknowledged -= (uint64_t)completion->result;
    record_error(relay, completion->result);
    free_if_unused(relay);
}

static void on_read(const struct sheaf_completion *completion, void *context)
{
    struct relay *relay = context;
    relay->reads--;
    relay->active = true;
    if (completion->result <= 0)
        relay->reads_stopped = true;
    else if (relay->socket != NULL)
        stdio_thread_submit(relay->output,
                            (struct stdio_job){completion->buffer, (size_t)completion->result});
    if (completion->result > 0)
        relay->received += (uint64_t)completion->result;
    if (completion->result == 0)
        relay->peer_ended = true;
    record_error(relay, completion->result);
    free_if_unused(relay);
}

static void post_read(struct relay *relay, uint8_t *block)
{
    if (relay->reads_stopped)
        return;
    const int result = sheaf_post_read(relay->socket, block, OUTPUT_BLOCK, on_read, relay);
    if (result == 0)
        relay->reads++;
    record_error(relay, result);
}

static void send_block(struct relay *relay, const struct stdio_job *job)
{
    relay->active = true;
    if (job->length == 0) {
        relay->input_ended = true;
        record_error(relay, sheaf_shutdown(relay->socket));
        return;
    }
    const int result = sheaf_post_write(relay->socket, job->data, job->length, on_written, relay);
    if (result == 0)
        relay->writes++;
    relay->unacknowledged += job->length;
    record_error(relay, result);
}

static void move_input(struct relay *relay)
{
    struct stdio_job job;
    while (relay->error == 0 && stdio_thread_collect(relay->input, &job))
        send_block(relay, &job);
    while (!relay->input_ended && relay->spare_count > 0 &&
           stdio_thread_pending(relay->input) < READ_AHEAD &&
           relay->unacknowledged <= sockets_send_target(relay->socket))
        stdio_thread_submit(relay->input,
                            (struct stdio_job){relay->spare[--relay->spare_count], INPUT_BLOCK});
}

/* Passes the peer's half-close on to whoever reads our output. */
static void close_output(struct relay *relay)
{
    relay->output_closed = true;
    shutdown(STDOUT_FILENO, SHUT_WR); /* for a socket, which may be stdin as well */
    const int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (null >= 0) {
        dup2(null, STDOUT_FILENO);
        close(null);
    }
}

static bool output_is_idle(const struct relay *relay)
{
    return relay->reads == 0 && stdio_thread_pending(relay->output) == 0;
}

static void move_output(struct relay *relay)
{
    struct stdio_job job;
    while (stdio_thread_collect(relay->output, &job)) {
        relay->active = true;
        post_read(relay, job.data);
    }
    if (relay->peer_ended && output_is_idle(relay) && !relay->output_closed)
        close_output(relay);
}

/* Takes over all that the peer saw acknowledged, so that a reset loses none of it. */
static void take_unread(struct relay *relay)
{
    relay->reads_stopped = true;
    for (size_t i = 0; i < OUTPUT_BLOCKS; i++)
        sheaf_cancel(relay->socket, relay->output_memory + i * OUTPUT_BLOCK);
    while (relay->reads > 0)
        sheaf_loop_run(relay->session->loop, 0);
    const size_t size = (size_t)(sockets_info(relay->socket).bytes_received - relay->received);
    relay->unread = size > 0 ? session_allocate(relay->session, size) : NULL;
    const ptrdiff_t length = relay->unread ? sheaf_recv(relay->socket, relay->unread, size) : 0;
    if (length > 0)
        stdio_thread_submit(relay->output, (struct stdio_job){relay->unread, (size_t)length});
}

static bool exchange(struct relay *relay, uint64_t idle_limit)
{
    struct session *session = relay->session;
    uint64_t deadline = NEVER;
    relay->active = true;
    for (;;) {
        move_input(relay);
        move_output(relay);
        if (error_is_set(&session->error))
            return false;
        if (relay->finished)
            return true;
        if (relay->error != 0)
            return sockets_fail(session, "exchange data with", &relay->remote, relay->error);
        /* Waiting for a slow reader of stdout does not count as idle time. */
        if (idle_limit != 0 && (relay->active || stdio_thread_pending(relay->output) > 0))
            deadline = sheaf_now() + idle_limit;
        else if (idle_limit != 0 && sheaf_now() >= deadline)
            return fail_with(&session->error, "no data moved for %g s; raise -w to wait longer",
                             (double)idle_limit / (double)SECOND);
        relay->active = false;
        if (!session_wait_online(session, deadline))
            return false;
    }
}

/* In place of TIME-WAIT: stay for one retransmission, in case our last acknowledgement is lost. */
static void wait_after_last_ack(struct relay *relay, uint64_t finished_at)
{
    const struct sheaf_tcp_info info = sockets_info(relay->socket);
    const uint64_t deadline = finished_at + MIN(info.retransmit_timeout * 3 / 2, LAST_ACK_WAIT_MAX);
    if (strcmp(info.state, "TIME-WAIT") != 0)
        return;
    while (relay->session->down_since == NEVER && !session_interrupted() && sheaf_now() < deadline)
        sheaf_loop_run(relay->session->loop, deadline);
}

static bool start(struct relay *relay)
{
    struct session *session = relay->session;
    sheaf_socket_endpoints(relay->socket, NULL, &relay->remote);
    size_t blocks = INPUT_BLOCKS;
    relay->input_memory =
        session_buffer_new(session, relay->socket, INPUT_BLOCK, READ_AHEAD, &blocks);
    relay->output_memory = malloc(OUTPUT_BLOCKS * OUTPUT_BLOCK);
    if (relay->input_memory == NULL || relay->output_memory == NULL)
        return fail_with(&session->error, "out of memory");
    relay->input = stdio_thread_new(session, STDIN_FILENO);
    relay->output = stdio_thread_new(session, STDOUT_FILENO);
    if (relay->input == NULL || relay->output == NULL)
        return false;
    for (size_t i = blocks; i > 0; i--)
        relay->spare[relay->spare_count++] = relay->input_memory + (i - 1) * INPUT_BLOCK;
    for (size_t i = 0; i < OUTPUT_BLOCKS; i++)
        post_read(relay, relay->output_memory + i * OUTPUT_BLOCK);
    /* With this, a peer that vanishes after the end of its own stream is reported at once too. */
    sheaf_set_option(relay->socket, SHEAF_KEEPALIVE, KEEPALIVE_IDLE);
    sheaf_socket_watch(relay->socket, on_event, relay);
    return true;
}

/* After a failure the peer gets its reset at once, however late the reader of stdout is. */
static void run(struct relay *relay, uint64_t idle_limit)
{
    const bool delivered = exchange(relay, idle_limit);
    const uint64_t finished_at = sheaf_now();
    relay->session->is_quiet = delivered;
    take_unread(relay);
    session_report_link_downs(relay->session);
    relay->session->is_quiet = true;
    if (!delivered) {
        sheaf_abort(relay->socket);
        relay->socket = NULL;
    }
    stdio_thread_flush(relay->output);
    if (delivered && !error_is_set(&relay->session->error)) {
        close_output(relay);
        wait_after_last_ack(relay, finished_at);
    }
}

void nc_relay_stream(struct session *session, struct sheaf_socket *socket, uint64_t idle_limit)
{
    struct relay *relay = session_allocate(session, sizeof *relay);
    if (relay == NULL) {
        sheaf_abort(socket);
        return;
    }
    *relay = (struct relay){.session = session, .socket = socket};
    if (start(relay))
        run(relay, idle_limit);
    stdio_thread_free(relay->input);
    stdio_thread_free(relay->output);
    if (error_is_set(&session->error))
        sheaf_abort(relay->socket);
    else
        sheaf_close(relay->socket);
    relay->socket = NULL;
    relay->is_released = true;
    free_if_unused(relay);
}
