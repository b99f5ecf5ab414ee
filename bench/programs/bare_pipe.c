/*
 * The physical limit of a one-copy stream: the sender publishes 1 MiB buffers in shared memory and
 * the receiver copies them out. There is no protocol, and both spin. Like iperf3, the sender leaves
 * its buffers unchanged. The receiver copies PIECE bytes a call, since memcpy's best size varies.
 */
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "os/clock.h"
#include "pair.h"

#define BUFFER_SIZE MIB
#define IN_FLIGHT 16 /* all from one buffer, which keeps the working set smallest */
#define CACHE_LINE_PAIR 128

struct pipe {
    uint8_t buffer[BUFFER_SIZE];
    _Alignas(CACHE_LINE_PAIR) _Atomic uint64_t published;
    _Alignas(CACHE_LINE_PAIR) _Atomic uint64_t consumed;
};

static void wait_for_peer(const struct pair *pair)
{
    if (pair->shares_cpu)
        sched_yield();
}

static _Noreturn void publish(const struct pair *pair, struct pipe *pipe)
{
    memset(pipe->buffer, 0x5a, BUFFER_SIZE);
    for (uint64_t count = 0;;) {
        while (count - atomic_load_explicit(&pipe->consumed, memory_order_acquire) == IN_FLIGHT)
            wait_for_peer(pair);
        atomic_store_explicit(&pipe->published, ++count, memory_order_release);
    }
}

static void consume(const struct pair *pair, struct pipe *pipe, size_t piece)
{
    uint8_t *buffer = map_private(BUFFER_SIZE);
    uint64_t count = 0;
    uint64_t start = 0;
    do {
        while (atomic_load_explicit(&pipe->published, memory_order_acquire) == count)
            wait_for_peer(pair);
        if (count == 0)
            start = sheaf_now();
        for (size_t at = 0; at < BUFFER_SIZE; at += piece)
            memcpy(buffer + at, pipe->buffer + at, MIN(piece, BUFFER_SIZE - at));
        atomic_store_explicit(&pipe->consumed, ++count, memory_order_release);
    } while (sheaf_now() - start < pair->duration);
    report_rate("rate", count * BUFFER_SIZE * 8, sheaf_now() - start);
    if (memcmp(buffer, pipe->buffer, BUFFER_SIZE) != 0)
        fail("the copy differs from what was sent");
}

int main(int argc, char **argv)
{
    arguments_expect(argc, PAIR_USAGE " PIECE");
    const size_t piece = argument_number(argv[PAIR_NEXT_ARGUMENT], BUFFER_SIZE);
    if (piece == 0)
        fail("a piece has at least one byte");
    struct pipe *pipe = map_shared(sizeof *pipe);
    const struct pair pair = pair_fork(argv);
    if (pair.is_server)
        publish(&pair, pipe);
    consume(&pair, pipe, piece);
    pair_finish(&pair);
    return 0;
}
