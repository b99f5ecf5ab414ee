#include "iperf/transfer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "iperf/verify_pattern.h"
#include "session/sockets.h"

/* As iperf3's default --pacing-timer. */
#define PACING_TICK MILLISECOND

struct transfer *transfer_new(struct session *session, const struct settings *settings, bool sender)
{
    struct transfer *transfer = session_allocate(session, sizeof *transfer);
    if (transfer == NULL)
        return NULL;
    transfer->session = session;
    transfer->settings = *settings;
    transfer->sender = sender;
    transfer->unsent = settings->bytes != 0 ? settings->bytes : UINT64_MAX;
    return transfer;
}

void transfer_request_done(struct transfer *transfer)
{
    if (--transfer->requests > 0 || !transfer->released)
        return;
    if (transfer->link_memory)
        sheaf_buffer_free(transfer->session->stack, transfer->memory);
    else
        free(transfer->memory);
    free(transfer->spare);
    free(transfer);
}

void transfer_release(struct transfer *transfer)
{
    if (transfer->shared != NULL)
        sheaf_close(transfer->shared);
    const bool is_whole = transfer->settings.raw && transfer->requests == 0;
    for (size_t i = 0; transfer->shared == NULL && i < transfer->count; i++)
        (is_whole ? sheaf_close : sheaf_abort)(transfer->streams[i].socket);
    transfer->running = false;
    transfer->released = true;
    transfer->requests++; /* so that one path frees it, now or at the last completion */
    transfer_request_done(transfer);
}

bool transfer_tune(struct transfer *transfer, struct sheaf_socket *socket)
{
    const struct settings *settings = &transfer->settings;
    const struct {
        uint64_t value;
        enum sheaf_option option;
        char letter;
    } options[] = {
        {settings->no_delay, SHEAF_NO_DELAY, 'N'},   {settings->congestion, SHEAF_CONGESTION, 'C'},
        {settings->window, SHEAF_SEND_BUFFER, 'w'},  {settings->window, SHEAF_RECEIVE_BUFFER, 'w'},
        {settings->segment, SHEAF_MAX_SEGMENT, 'M'},
    };
    for (size_t i = 0; !settings->udp && i < ARRAY_LENGTH(options); i++) {
        if (options[i].value != 0 &&
            sheaf_set_option(socket, options[i].option, options[i].value) < 0)
            return fail_with(&transfer->session->error,
                             "the stack does not take %" PRIu64 " for -%c; choose another value",
                             options[i].value, options[i].letter);
    }
    return true;
}

struct stream *transfer_add(struct transfer *transfer, struct sheaf_socket *socket)
{
    struct stream *stream = &transfer->streams[transfer->count++];
    *stream = (struct stream){.transfer = transfer, .socket = socket};
    sheaf_socket_endpoints(socket, &stream->local, &stream->remote);
    return stream;
}

struct sheaf_socket *transfer_connect(struct transfer *transfer, struct sheaf_endpoint server,
                                      uint64_t timeout)
{
    struct session *session = transfer->session;
    struct sheaf_socket *socket =
        sockets_new(session, transfer->settings.udp ? SHEAF_UDP : SHEAF_TCP);
    if (socket && !transfer_tune(transfer, socket)) {
        sheaf_abort(socket);
        return NULL;
    }
    if (!sockets_connect(session, socket, server, timeout))
        return NULL;
    transfer_add(transfer, socket);
    return socket;
}

bool transfer_start(struct transfer *transfer, uint64_t now)
{
    transfer->started = now;
    transfer->next_send = transfer->sender ? now : NEVER;
    transfer->running = true;
    return transfer->settings.udp ? transfer_udp_start(transfer) : transfer_tcp_start(transfer);
}

uint64_t transfer_send(struct transfer *transfer, uint64_t now)
{
    if (now < transfer->next_send)
        return transfer->next_send;
    const struct settings *settings = &transfer->settings;
    const uint64_t allowance = settings_allowance(settings, now - transfer->started);
    bool more = false;
    for (size_t i = 0; i < transfer->count; i++)
        more |= (settings->udp ? transfer_udp_send : transfer_tcp_send)(&transfer->streams[i],
                                                                        allowance);
    /* Completions and events carry on from here. The tick follows a window that grew meanwhile. */
    const uint64_t due = transfer->started + settings_time_for(settings, allowance);
    transfer->next_send = more ? now : MAX(due, now + PACING_TICK);
    return transfer->next_send;
}

/* TCP counts bytes as they are acknowledged or placed, which is smoother than whole blocks. */
struct counts stream_counts(const struct stream *stream)
{
    const struct transfer *transfer = stream->transfer;
    if (transfer->settings.udp)
        return stream->arrivals.counts;
    const struct sheaf_tcp_info info = sockets_info(stream->socket);
    const uint64_t cookie = transfer->settings.reverse || transfer->settings.raw ? 0 : COOKIE_SIZE;
    const uint64_t moved = transfer->sender ? info.bytes_acked : info.bytes_received;
    const uint64_t most = stream->offset + (transfer->sender ? 0 : transfer->block);
    return (struct counts){
        .bytes = (int64_t)MIN(MAX(moved, cookie) - cookie, most),
        .retransmits = (int64_t)info.retransmits,
    };
}

static unsigned stream_id(const struct stream *stream)
{
    return protocol_stream_id((size_t)(stream - stream->transfer->streams));
}

/* Either end may drop its streams once the test is over. */
void transfer_fail(struct stream *stream, int error)
{
    if (stream->transfer->running)
        fail_with(&stream->transfer->fault, "stream %u broke: %s; check the link and the peer",
                  stream_id(stream), error == 0 ? "the peer closed it" : strerror(-error));
}

void transfer_verify(struct stream *stream, const uint8_t *bytes, size_t length, uint64_t offset)
{
    struct transfer *transfer = stream->transfer;
    if (!transfer->settings.verify)
        return;
    const size_t right = pattern_check(bytes, length, offset);
    transfer->verified += right;
    if (right == length)
        return;
    transfer->corrupt = true;
    fail_with(&transfer->fault,
              "verification failed: byte %" PRIu64 " of stream %u is wrong; something on the path "
              "changes data",
              offset + right, stream_id(stream));
}
