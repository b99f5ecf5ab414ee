/* Linux's own sockets and a whole stack on a TAP: posted reads, and joined writes. */
#include <sheaf/host.h>

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/prng.h"
#include "drivers/tap/kernel_peer.h"
#include "support/check.h"
#include "support/counter.h"

#define STREAMS_MAX 6
#define TOTAL (4 * MIB)
#define READ_SIZE (70 * KIB)
#define UNTOUCHED 0xee
#define WAIT_TIMEOUT (30 * SECOND)
#define SPEC "tap:dev0,addr=192.0.2.2/24,addr=2001:db8::2/64"

struct stream {
    int fd;
    struct sheaf_socket *socket;
    const uint8_t *data;
    size_t sent;
    size_t received;
    uint8_t buffers[2][READ_SIZE];
};

static struct fixture {
    struct kernel kernel;
    struct sheaf_loop *loop;
    struct sheaf_stack *stack;
    struct stream streams[STREAMS_MAX];
    size_t refusals;
    uint64_t flags;
} fixture;

static uint8_t data[TOTAL + STREAMS_MAX];

static void on_read(const struct sheaf_completion *completion, void *context);

static void post(struct stream *stream, uint8_t *buffer)
{
    memset(buffer, UNTOUCHED, READ_SIZE);
    assert_int_equal(sheaf_post_read(stream->socket, buffer, READ_SIZE, on_read, stream), 0);
}

static void on_read(const struct sheaf_completion *completion, void *context)
{
    struct stream *stream = context;
    uint8_t *buffer = completion->buffer;
    const size_t length = (size_t)MAX(completion->result, 0);
    bool is_clean = true;
    for (size_t i = length; i < READ_SIZE; i++)
        is_clean &= buffer[i] == UNTOUCHED;
    assert_true(is_clean || (fixture.flags & SHEAF_STACK_SCRATCH_READS));
    assert_int_equal(memcmp(buffer, stream->data + stream->received, length), 0);
    stream->received += length;
    if (length)
        post(stream, buffer);
}

/* Odd streams use IPv6. */
static void open_stream(struct sheaf_socket *listener, size_t index)
{
    struct stream *stream = &fixture.streams[index];
    struct sockaddr_in6 address = {.sin6_family = AF_INET6, .sin6_port = htons(80)};
    inet_pton(AF_INET6, index % 2 ? "2001:db8::2" : "::ffff:192.0.2.2", &address.sin6_addr);
    stream->data = data + index;
    stream->fd = socket(AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    assert_int_equal(connect(stream->fd, (struct sockaddr *)&address, sizeof address), -1);
    assert_int_equal(errno, EINPROGRESS);
    while (sheaf_accept(listener, &stream->socket) == -EAGAIN)
        assert_true(sheaf_loop_run(fixture.loop, sheaf_now() + WAIT_TIMEOUT) > 0);
    post(stream, stream->buffers[0]);
    post(stream, stream->buffers[1]);
}

static void begin_with(const char *spec, size_t streams, uint64_t flags)
{
    const struct sheaf_stack_options options = {.size = sizeof options, .flags = flags};
    struct sheaf_link *link;
    struct sheaf_socket *listener;
    struct prng prng = {1};
    for (size_t i = 0; i < sizeof data; i++)
        data[i] = (uint8_t)prng_next(&prng);
    memset(&fixture, 0, sizeof fixture);
    fixture.flags = flags;
    kernel_start(&fixture.kernel);
    kernel_shell("ip tuntap add dev0 mode tap; ip address add 192.0.2.1/24 dev dev0;"
                 "ip address add 2001:db8::1/64 dev dev0 nodad;"
                 "ip link set dev0 txqueuelen 9999 up");
    assert_int_equal(sheaf_loop_new(&fixture.loop), 0);
    assert_int_equal(sheaf_loop_new_stack(fixture.loop, &options, &fixture.stack), 0);
    assert_int_equal(sheaf_link_open(fixture.stack, spec, &link, NULL), 0);
    assert_int_equal(sheaf_socket_new(fixture.stack, SHEAF_TCP, &listener), 0);
    assert_int_equal(sheaf_bind(listener, &(struct sheaf_endpoint){.port = 80}), 0);
    assert_int_equal(sheaf_listen(listener, STREAMS_MAX), 0);
    for (size_t i = 0; i < streams; i++)
        open_stream(listener, i);
}

static void begin(const char *spec, size_t streams)
{
    begin_with(spec, streams, 0);
}

/* The streams take turns, each writing `turn` bytes. */
static void transfer(size_t streams, size_t turn)
{
    const uint64_t deadline = sheaf_now() + WAIT_TIMEOUT;
    for (size_t finished = 0; finished < streams;) {
        finished = 0;
        for (struct stream *stream = fixture.streams; stream < fixture.streams + streams;
             stream++) {
            const ssize_t sent =
                send(stream->fd, stream->data + stream->sent, MIN(turn, TOTAL - stream->sent), 0);
            stream->sent += (size_t)MAX(sent, 0);
            finished += stream->received == TOTAL;
        }
        assert_true(sheaf_loop_run(fixture.loop, 0) >= 0 && sheaf_now() < deadline);
    }
}

static void finish(size_t streams)
{
    sheaf_loop_free(fixture.loop);
    for (size_t i = 0; i < streams; i++)
        close(fixture.streams[i].fd);
    kernel_finish(&fixture.kernel);
}

static void one_stream_is_placed_whole(void **state)
{
    (void)state;
    begin(SPEC, 1);
    transfer(1, 200000);
    assert_in_range(counter_of(fixture.stack, "bytes_landed"), TOTAL * 9 / 10, TOTAL);
    finish(1);
}

static void scratch_reads_are_placed_without_a_backup(void **state)
{
    (void)state;
    begin_with(SPEC, 1, SHEAF_STACK_SCRATCH_READS);
    transfer(1, 200000);
    assert_in_range(counter_of(fixture.stack, "bytes_landed"), TOTAL * 9 / 10, TOTAL);
    assert_int_equal(counter_of(fixture.stack, "bytes_backed_up"), 0);
    finish(1);
}

static void streams_of_both_families_never_see_each_other(void **state)
{
    (void)state;
    begin(SPEC ",csum=off", STREAMS_MAX);
    transfer(STREAMS_MAX, 30000);
    assert_in_range(counter_of(fixture.stack, "aim_misses"), 10, UINT32_MAX);
    assert_in_range(counter_of(fixture.stack, "copy.rescue"), 1,
                    counter_of(fixture.stack, "bytes_landed") / 2);
    finish(STREAMS_MAX);
}

static void streams_that_alternate_are_not_placed_directly(void **state)
{
    (void)state;
    begin(SPEC, STREAMS_MAX);
    transfer(STREAMS_MAX, 8000);
    assert_in_range(counter_of(fixture.stack, "copy.rescue"), 0,
                    counter_of(fixture.stack, "bytes_landed") / 2 + 64 * KIB);
    finish(STREAMS_MAX);
}

static void linuxs_segments_are_coalesced_for_a_plain_reader(void **state)
{
    static uint8_t got[TOTAL];
    (void)state;
    begin(SPEC ",csum=off", 1);
    struct stream *stream = &fixture.streams[0];
    sheaf_cancel(stream->socket, stream->buffers[0]);
    sheaf_cancel(stream->socket, stream->buffers[1]);
    const uint64_t deadline = sheaf_now() + WAIT_TIMEOUT;
    for (size_t received = 0; received < TOTAL;) {
        const ssize_t sent = send(stream->fd, data + stream->sent, TOTAL - stream->sent, 0);
        stream->sent += (size_t)MAX(sent, 0);
        assert_true(sheaf_loop_run(fixture.loop, 0) >= 0 && sheaf_now() < deadline);
        const ptrdiff_t taken = sheaf_recv(stream->socket, got + received, TOTAL - received);
        received += (size_t)MAX(taken, 0);
    }
    assert_int_equal(memcmp(got, data, TOTAL), 0);
    assert_in_range(counter_of(fixture.stack, "segments_coalesced"),
                    counter_of(fixture.stack, "frames_received") / 4, TOTAL);
    finish(1);
}

/* Takes the place of libc's, to answer as Linux does when it has only single pages to give. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
ssize_t writev(int fd, const struct iovec *vector, int count)
{
    size_t length = 0;
    for (int i = 0; i < count; i++)
        length += vector[i].iov_len;
    if (length <= 17 * (4 * KIB))
        return syscall(SYS_writev, fd, vector, count);
    fixture.refusals++;
    errno = ENOBUFS;
    return -1;
}

static void a_joined_write_that_is_refused_goes_in_its_parts(void **state)
{
    static uint8_t got[TOTAL];
    struct utsname system;
    (void)state;
    begin(SPEC, 1);
    struct stream *stream = &fixture.streams[0];
    const uint64_t began = sheaf_now();
    for (size_t received = 0; received < TOTAL;) {
        const ptrdiff_t sent =
            sheaf_send(stream->socket, data + stream->sent, TOTAL - stream->sent);
        stream->sent += (size_t)MAX(sent, 0);
        assert_true(sheaf_loop_run(fixture.loop, 0) >= 0 && sheaf_now() < began + WAIT_TIMEOUT);
        const ssize_t taken = recv(stream->fd, got + received, TOTAL - received, 0);
        received += (size_t)MAX(taken, 0);
    }
    assert_int_equal(memcmp(got, data, TOTAL), 0);
    assert_int_equal(counter_of(fixture.stack, "drop.no_memory"), 0);
    assert_int_equal(uname(&system), 0);
    /* The pause after a refusal starts at 1 ms, and doubles ten times until it is a second. */
    const uint64_t elapsed = sheaf_now() - began;
    assert_in_range(fixture.refusals, strverscmp(system.release, "6.8") >= 0,
                    MIN(2 + elapsed / MILLISECOND, 11 + elapsed / SECOND));
    finish(1);
}

static void an_idle_link_holds_little_memory(void **state)
{
    struct kernel kernel;
    (void)state;
    kernel_start(&kernel);
    kernel_shell("ip tuntap add dev0 mode tap; ip link set dev0 up");
    struct end *end = kernel_open(&kernel, 0, false, &all_offloads);
    kernel_poll(&kernel, end);
    assert_in_range(kernel.pool_fixture.heap.bytes, 64 * KIB, 128 * KIB);
    kernel_finish(&kernel);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_stream_is_placed_whole),
        cmocka_unit_test(scratch_reads_are_placed_without_a_backup),
        cmocka_unit_test(streams_of_both_families_never_see_each_other),
        cmocka_unit_test(streams_that_alternate_are_not_placed_directly),
        cmocka_unit_test(linuxs_segments_are_coalesced_for_a_plain_reader),
        cmocka_unit_test(a_joined_write_that_is_refused_goes_in_its_parts),
        cmocka_unit_test(an_idle_link_holds_little_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
