/* TCP streams write from the link's memory without a copy, and keep two reads posted each. */
#include <stdlib.h>
#include <sys/mman.h>

#include "iperf/transfer.h"
#include "iperf/verify_pattern.h"
#include "session/sockets.h"

/*
 * For all streams together, so with many streams these are shorter than -l. Verified writes must
 * fill a long path; reads need not, and are quickest while their buffers stay in the cache.
 */
#define WRITE_BUDGET (16 * MIB)
#define READ_BUDGET (2 * MIB) /* a huge page */
#define WRITES_MAX 16384
#define REQUESTS_MIN 2

static void on_read(const struct sheaf_completion *completion, void *context);

static void post_read(struct stream *stream, void *block)
{
    struct transfer *transfer = stream->transfer;
    const int result = sheaf_post_read(stream->socket, block, transfer->block, on_read, stream);
    if (result == 0)
        transfer->requests++;
    else
        transfer_fail(stream, result);
}

/* Reading goes on after the test's end, so that a blocked sender gets to see that end. */
static void on_read(const struct sheaf_completion *completion, void *context)
{
    struct stream *stream = context;
    struct transfer *transfer = stream->transfer;
    if (completion->result <= 0) {
        transfer_fail(stream, (int)completion->result);
    } else if (!transfer->released) {
        const size_t length = (size_t)completion->result;
        if (transfer->running)
            transfer_verify(stream, completion->buffer, length, stream->offset);
        stream->offset += length;
        transfer->delivered += length;
        post_read(stream, completion->buffer);
    }
    transfer_request_done(transfer);
}

static void on_written(const struct sheaf_completion *completion, void *context)
{
    struct stream *stream = context;
    struct transfer *transfer = stream->transfer;
    const struct settings *settings = &transfer->settings;
    stream->writes--;
    if (settings->verify)
        transfer->spare[transfer->spare_count++] = completion->buffer;
    if (completion->result < 0) {
        transfer_fail(stream, (int)completion->result);
    } else if (transfer->running) {
        stream->acknowledged += (uint64_t)completion->result;
        transfer->delivered += (uint64_t)completion->result;
        const uint64_t elapsed = settings->rate != 0 ? sheaf_now() - transfer->started : 0;
        transfer_tcp_send(stream, settings_allowance(settings, elapsed));
    }
    transfer_request_done(transfer);
}

static bool post_write(struct stream *stream)
{
    struct transfer *transfer = stream->transfer;
    const size_t length = MIN(transfer->block, transfer->unsent);
    uint8_t *block = transfer->memory;
    if (transfer->settings.verify) {
        block = transfer->spare[transfer->spare_count - 1];
        pattern_fill(block, length, stream->offset);
    }
    const int result = sheaf_post_write(stream->socket, block, length, on_written, stream);
    if (result < 0) {
        transfer_fail(stream, result);
        return false;
    }
    if (transfer->settings.verify)
        transfer->spare_count--;
    transfer->requests++;
    transfer->unsent -= length;
    stream->writes++;
    stream->offset += length;
    return true;
}

bool transfer_tcp_send(struct stream *stream, uint64_t allowance)
{
    const struct transfer *transfer = stream->transfer;
    /* The oldest write may be all but acknowledged, so it does not count. */
    const uint64_t target = sockets_send_target(stream->socket) + transfer->block;
    while (transfer->unsent > 0 && stream->offset < allowance &&
           stream->writes < transfer->writes_max &&
           (stream->writes < REQUESTS_MIN || stream->offset - stream->acknowledged < target) &&
           post_write(stream))
        continue;
    return false;
}

/* Without --verify, every write is the same unchanged block, as in iperf3. */
static bool start_sending(struct transfer *transfer)
{
    const bool verify = transfer->settings.verify;
    size_t blocks = verify ? MIN(WRITE_BUDGET / transfer->block, WRITES_MAX) : 1;
    transfer->link_memory = true;
    transfer->memory = session_buffer_new(transfer->session, transfer->streams[0].socket,
                                          transfer->block, MIN(blocks, transfer->count), &blocks);
    transfer->writes_max = (verify ? blocks : WRITES_MAX) / transfer->count;
    transfer->spare = calloc(blocks, sizeof *transfer->spare);
    if (transfer->memory == NULL || transfer->spare == NULL)
        return fail_with(&transfer->session->error, "out of memory");
    for (size_t i = blocks; i > 0; i--)
        transfer->spare[transfer->spare_count++] = transfer->memory + (i - 1) * transfer->block;
    pattern_fill(transfer->memory, transfer->block, 0);
    return true;
}

static bool start_receiving(struct transfer *transfer)
{
    const size_t reads = REQUESTS_MIN * transfer->count;
    transfer->memory = aligned_alloc(READ_BUDGET, READ_BUDGET);
    if (transfer->memory == NULL)
        return fail_with(&transfer->session->error, "out of memory");
    (void)madvise(transfer->memory, READ_BUDGET, MADV_HUGEPAGE);
    for (size_t i = 0; i < reads; i++)
        post_read(&transfer->streams[i / REQUESTS_MIN], transfer->memory + i * transfer->block);
    return true;
}

bool transfer_tcp_start(struct transfer *transfer)
{
    const size_t budget = transfer->sender ? WRITE_BUDGET : READ_BUDGET;
    transfer->block = transfer->settings.block;
    if (!transfer->sender || transfer->settings.verify)
        transfer->block = MIN(transfer->block, budget / REQUESTS_MIN / transfer->count);
    return transfer->sender ? start_sending(transfer) : start_receiving(transfer);
}
