/* A drill's stack, clock and socket. */
#include "support/drill.h"

#include "api/links.h"
#include "api/stack.h"
#include "base/prng.h"
#include "link/link.h"
#include "support/counter.h"

#define SCRIPTS_MAX 64
#define POLLS_MAX 1000 /* at one instant */

struct drill drill;
uint8_t drill_stream[DRILL_STREAM_SIZE];

static struct CMUnitTest tests[SCRIPTS_MAX];
static void (*scripts[SCRIPTS_MAX])(void);
static size_t script_count;

static void run_script(void **state)
{
    void (**script)(void) = *state;
    drill = (struct drill){0};
    (*script)();
    if (drill.stack)
        expect_silence();
    drill_end();
}

void drill_register(const char *name, void (*script)(void))
{
    assert_true(script_count < SCRIPTS_MAX);
    scripts[script_count] = script;
    tests[script_count] = (struct CMUnitTest){
        .name = name, .test_func = run_script, .initial_state = &scripts[script_count]};
    script_count++;
}

int drill_run(void)
{
    struct prng prng = {1};
    for (size_t i = 0; i < DRILL_STREAM_SIZE; i++)
        drill_stream[i] = (uint8_t)prng_next(&prng);
    return _cmocka_run_group_tests("drills", tests, script_count, NULL, NULL);
}

static uint64_t read_clock(void *context)
{
    return ((const struct drill *)context)->now;
}

static int transmit(void *context, const struct sheaf_frame *frame)
{
    static uint8_t packet[LINK_FRAME_MAX];
    size_t length = 0;
    (void)context;
    if (drill.transmit_result)
        return drill.transmit_result;
    for (size_t i = 0; i < frame->span_count; i++) {
        memcpy(packet + length, frame->spans[i].data, frame->spans[i].length);
        length += frame->spans[i].length;
    }
    assert_true(length <= LINK_MTU_DEFAULT || frame->segment_size);
    drill_capture(packet, length, frame->checksum == SHEAF_CHECKSUM_PARTIAL);
    return 0;
}

struct sheaf_stack_options drill_stack_options(void)
{
    return (struct sheaf_stack_options){
        .size = sizeof(struct sheaf_stack_options),
        .clock = read_clock,
        .allocate = test_heap_allocate,
        .release = test_heap_release,
        .context = &drill,
        .entropy = {drill.setup.secret, 1, 2, 3},
        .memory_limit = drill.setup.memory_limit,
        .flags = drill.setup.unaudited ? 0 : SHEAF_STACK_SELF_CHECK,
    };
}

struct sheaf_link_options drill_link_options(void)
{
    return (struct sheaf_link_options){.size = sizeof(struct sheaf_link_options),
                                       .transmit = transmit,
                                       .flags = SHEAF_LINK_BARE_IP | drill.setup.link_flags};
}

static struct sheaf_endpoint endpoint(uint8_t host, uint16_t port)
{
    const struct sheaf_address ipv4 = {{[10] = 0xff, 0xff, 192, 0, 2, host}};
    const struct sheaf_address ipv6 = {{0x20, 0x01, 0x0d, 0xb8, [15] = host}};
    return (struct sheaf_endpoint){.address = drill.setup.ipv6 ? ipv6 : ipv4, .port = port};
}

/* The peer's sequence numbers wrap after 1,500 bytes, in every drill. */
void drill_begin(struct drill_setup setup)
{
    drill = (struct drill){.setup = setup,
                           .now = 1000 * SECOND,
                           .peer_initial = UINT32_MAX - 1500,
                           .peer_window = UINT16_MAX};
    drill.local = endpoint(1, 80);
    drill.peer = endpoint(2, 5000);
    const struct sheaf_stack_options options = drill_stack_options();
    const struct sheaf_link_options link_options = drill_link_options();
    assert_int_equal(sheaf_stack_new(&options, &drill.stack), 0);
    if (setup.lending) {
        fake_link_init(&drill.fake, stack_pool(drill.stack), LINK_MTU_DEFAULT, FAKE_ALL_OFFLOADS);
        drill.fake.link.device->bare_ip = true;
        if (setup.direct_rx)
            direct_rx_init(&drill.fake.direct_rx, &drill.fake.link);
        assert_int_equal(stack_attach(drill.stack, &drill.fake.link, &drill.link), 0);
    } else {
        assert_int_equal(sheaf_link_new(drill.stack, &link_options, &drill.link), 0);
    }
    assert_int_equal(sheaf_link_add_address(drill.link, &drill.local.address, setup.ipv6 ? 64 : 24),
                     0);
    pass(20 * SECOND);
    drill.began = drill.now;
}

static void check_for_faults(void)
{
    const char *fault = sheaf_stack_fault(drill.stack);
    if (fault)
        fail_msg("self-check: %s", fault);
}

void drill_end(void)
{
    if (drill.stack) {
        check_for_faults();
        release_held_frames();
        drill.transmit_result = -EPIPE;
        sheaf_stack_free(drill.stack);
        drill.stack = NULL;
    }
    forget_output();
    assert_int_equal(drill.heap.objects, 0);
    assert_int_equal(drill.heap.bytes, 0);
    assert_int_equal(drill.lender.released, drill.lender.lent);
}

void pass(uint64_t duration)
{
    const uint64_t end = drill.now + duration;
    for (unsigned polls = 0; polls < POLLS_MAX; polls++) {
        sheaf_stack_poll(drill.stack);
        drill_collect();
        check_for_faults();
        const uint64_t deadline = sheaf_stack_deadline(drill.stack);
        if (deadline <= drill.now)
            continue;
        if (drill.now == end)
            return;
        drill.now = MIN(end, deadline);
        polls = 0;
    }
    fail_msg("%s", "the stack never comes to rest");
}

void release_held_frames(void)
{
    while (drill.held.head)
        packet_free(stack_pool(drill.stack), packet_queue_pop(&drill.held));
}

uint64_t counter(const char *name)
{
    return counter_of(drill.stack, name);
}

static void note_events(struct sheaf_socket *socket, unsigned events, void *context)
{
    (void)socket;
    (void)context;
    drill.events |= events;
}

void open_socket(enum sheaf_protocol protocol)
{
    if (!drill.stack)
        drill_begin((struct drill_setup){0});
    assert_int_equal(sheaf_socket_new(drill.stack, protocol, &drill.socket), 0);
    sheaf_socket_watch(drill.socket, note_events, NULL);
    drill.written = 0;
    drill.read = 0;
}

static void ensure_socket(void)
{
    if (!drill.socket)
        open_socket(SHEAF_TCP);
}

void set_option(enum sheaf_option option, uint64_t value)
{
    ensure_socket();
    assert_int_equal(sheaf_set_option(drill.socket, option, value), 0);
}

void listen_with(unsigned backlog)
{
    ensure_socket();
    assert_int_equal(sheaf_bind(drill.socket, &drill.local), 0);
    assert_int_equal(sheaf_listen(drill.socket, backlog), 0);
    drill.listener = drill.socket;
}

void accept_socket(void)
{
    assert_int_equal(sheaf_accept(drill.listener, &drill.socket), 0);
    sheaf_socket_watch(drill.socket, note_events, NULL);
}

void dial(void)
{
    ensure_socket();
    assert_int_equal(sheaf_bind(drill.socket, &drill.local), 0);
    assert_int_equal(sheaf_connect(drill.socket, &drill.peer), 0);
}

void establish(const char *fields)
{
    dial();
    expect("S 0");
    pass(RTT);
    inject("S. 0 ack 1 %s", fields);
    expect(". 1 ack 1");
    assert_int_equal(take_events(), SHEAF_WRITABLE);
}

void write_bytes(size_t length)
{
    assert_int_equal(sheaf_send(drill.socket, drill_stream + drill.written, length), length);
    drill.written += length;
}

void read_bytes(size_t length)
{
    static uint8_t bytes[DRILL_STREAM_SIZE];
    assert_int_equal(sheaf_recv(drill.socket, bytes, length), length);
    assert_memory_equal(bytes, drill_stream + drill.read, length);
    drill.read += length;
}

void post_write(size_t length)
{
    assert_int_equal(
        sheaf_post_write(drill.socket, drill_stream + drill.written, length, note_completion, NULL),
        0);
    drill.written += length;
}

ptrdiff_t try_read(void)
{
    uint8_t byte = 0;
    return sheaf_recv(drill.socket, &byte, 1);
}

unsigned take_events(void)
{
    pass(0);
    const unsigned events = drill.events;
    drill.events = 0;
    return events;
}

struct sheaf_tcp_info info(void)
{
    struct sheaf_tcp_info figures = {.size = sizeof figures};
    assert_int_equal(sheaf_tcp_info(drill.socket, &figures), 0);
    return figures;
}

void note_completion(const struct sheaf_completion *completion, void *context)
{
    (void)context;
    drill.completions[drill.completed++ % DRILL_COMPLETIONS] = *completion;
}
