/* Sets up the stack, clock and socket of a scripted test. */
#include "support/packet_script.h"

#include "api/links.h"
#include "api/stack.h"
#include "base/prng.h"
#include "link/link.h"
#include "support/counter.h"

#define SCRIPTS_MAX 64
#define POLLS_MAX 1000 /* at one instant */

struct script script;
uint8_t script_stream[SCRIPT_STREAM_SIZE];

static struct CMUnitTest tests[SCRIPTS_MAX];
static void (*scripts[SCRIPTS_MAX])(void);
static size_t script_count;

static void run_script(void **state)
{
    void (**body)(void) = *state;
    script = (struct script){0};
    (*body)();
    if (script.stack)
        expect_silence();
    script_end();
}

void script_register(const char *name, void (*body)(void))
{
    assert_true(script_count < SCRIPTS_MAX);
    scripts[script_count] = body;
    tests[script_count] = (struct CMUnitTest){
        .name = name, .test_func = run_script, .initial_state = &scripts[script_count]};
    script_count++;
}

int script_run(void)
{
    struct prng prng = {1};
    for (size_t i = 0; i < SCRIPT_STREAM_SIZE; i++)
        script_stream[i] = (uint8_t)prng_next(&prng);
    return _cmocka_run_group_tests("scripts", tests, script_count, NULL, NULL);
}

static uint64_t read_clock(void *context)
{
    return ((const struct script *)context)->now;
}

static int transmit(void *context, const struct sheaf_frame *frame)
{
    static uint8_t packet[LINK_FRAME_MAX];
    size_t length = 0;
    (void)context;
    if (script.transmit_result)
        return script.transmit_result;
    for (size_t i = 0; i < frame->span_count; i++) {
        memcpy(packet + length, frame->spans[i].data, frame->spans[i].length);
        length += frame->spans[i].length;
    }
    assert_true(length <= LINK_MTU_DEFAULT || frame->segment_size);
    script_capture(packet, length, frame->checksum == SHEAF_CHECKSUM_PARTIAL);
    return 0;
}

struct sheaf_stack_options script_stack_options(void)
{
    return (struct sheaf_stack_options){
        .size = sizeof(struct sheaf_stack_options),
        .clock = read_clock,
        .allocate = test_heap_allocate,
        .release = test_heap_release,
        .context = &script,
        .entropy = {script.setup.secret, 1, 2, 3},
        .memory_limit = script.setup.memory_limit,
        .flags = script.setup.unaudited ? 0 : SHEAF_STACK_SELF_CHECK,
    };
}

struct sheaf_link_options script_link_options(void)
{
    return (struct sheaf_link_options){.size = sizeof(struct sheaf_link_options),
                                       .transmit = transmit,
                                       .flags = SHEAF_LINK_BARE_IP | script.setup.link_flags};
}

static struct sheaf_endpoint endpoint(uint8_t host, uint16_t port)
{
    const struct sheaf_address ipv4 = {{[10] = 0xff, 0xff, 192, 0, 2, host}};
    const struct sheaf_address ipv6 = {{0x20, 0x01, 0x0d, 0xb8, [15] = host}};
    return (struct sheaf_endpoint){.address = script.setup.ipv6 ? ipv6 : ipv4, .port = port};
}

/* The peer's sequence numbers wrap after 1,500 bytes, in every script. */
void script_begin(struct script_setup setup)
{
    script = (struct script){.setup = setup,
                             .now = 1000 * SECOND,
                             .peer_initial = UINT32_MAX - 1500,
                             .peer_window = UINT16_MAX};
    script.local = endpoint(1, 80);
    script.peer = endpoint(2, 5000);
    const struct sheaf_stack_options options = script_stack_options();
    const struct sheaf_link_options link_options = script_link_options();
    assert_int_equal(sheaf_stack_new(&options, &script.stack), 0);
    if (setup.borrowed_frames) {
        fake_link_init(&script.fake, stack_pool(script.stack), LINK_MTU_DEFAULT, FAKE_ALL_OFFLOADS);
        script.fake.link.device->bare_ip = true;
        if (setup.direct_rx)
            direct_rx_init(&script.fake.direct_rx, &script.fake.link);
        assert_int_equal(stack_attach(script.stack, &script.fake.link, &script.link), 0);
    } else {
        assert_int_equal(sheaf_link_new(script.stack, &link_options, &script.link), 0);
    }
    assert_int_equal(
        sheaf_link_add_address(script.link, &script.local.address, setup.ipv6 ? 64 : 24), 0);
    pass(20 * SECOND);
    script.began = script.now;
}

static void check_for_faults(void)
{
    const char *fault = sheaf_stack_fault(script.stack);
    if (fault)
        fail_msg("self-check: %s", fault);
}

void script_end(void)
{
    if (script.stack) {
        check_for_faults();
        release_held_frames();
        script.transmit_result = -EPIPE;
        sheaf_stack_free(script.stack);
        script.stack = NULL;
    }
    forget_output();
    assert_int_equal(script.heap.objects, 0);
    assert_int_equal(script.heap.bytes, 0);
    assert_int_equal(script.external.released, script.external.lent);
}

void pass(uint64_t duration)
{
    const uint64_t end = script.now + duration;
    for (unsigned polls = 0; polls < POLLS_MAX; polls++) {
        sheaf_stack_poll(script.stack);
        script_collect();
        check_for_faults();
        const uint64_t deadline = sheaf_stack_deadline(script.stack);
        if (deadline <= script.now)
            continue;
        if (script.now == end)
            return;
        script.now = MIN(end, deadline);
        polls = 0;
    }
    fail_msg("%s", "the stack never becomes idle");
}

void release_held_frames(void)
{
    while (script.held.head)
        packet_free(stack_pool(script.stack), packet_queue_pop(&script.held));
}

uint64_t counter(const char *name)
{
    return counter_of(script.stack, name);
}

static void record_events(struct sheaf_socket *socket, unsigned events, void *context)
{
    (void)socket;
    (void)context;
    script.events |= events;
}

void open_socket(enum sheaf_protocol protocol)
{
    if (!script.stack)
        script_begin((struct script_setup){0});
    assert_int_equal(sheaf_socket_new(script.stack, protocol, &script.socket), 0);
    sheaf_socket_watch(script.socket, record_events, NULL);
    script.written = 0;
    script.read = 0;
}

static void ensure_socket(void)
{
    if (!script.socket)
        open_socket(SHEAF_TCP);
}

void set_option(enum sheaf_option option, uint64_t value)
{
    ensure_socket();
    assert_int_equal(sheaf_set_option(script.socket, option, value), 0);
}

void listen_with(unsigned backlog)
{
    ensure_socket();
    assert_int_equal(sheaf_bind(script.socket, &script.local), 0);
    assert_int_equal(sheaf_listen(script.socket, backlog), 0);
    script.listener = script.socket;
}

void accept_socket(void)
{
    assert_int_equal(sheaf_accept(script.listener, &script.socket), 0);
    sheaf_socket_watch(script.socket, record_events, NULL);
}

void start_connect(void)
{
    ensure_socket();
    assert_int_equal(sheaf_bind(script.socket, &script.local), 0);
    assert_int_equal(sheaf_connect(script.socket, &script.peer), 0);
}

void establish(const char *fields)
{
    start_connect();
    expect("S 0");
    pass(RTT);
    inject("S. 0 ack 1 %s", fields);
    expect(". 1 ack 1");
    assert_int_equal(take_events(), SHEAF_WRITABLE);
}

void write_bytes(size_t length)
{
    assert_int_equal(sheaf_send(script.socket, script_stream + script.written, length), length);
    script.written += length;
}

void read_bytes(size_t length)
{
    static uint8_t bytes[SCRIPT_STREAM_SIZE];
    assert_int_equal(sheaf_recv(script.socket, bytes, length), length);
    assert_memory_equal(bytes, script_stream + script.read, length);
    script.read += length;
}

void post_write(size_t length)
{
    assert_int_equal(sheaf_post_write(script.socket, script_stream + script.written, length,
                                      record_completion, NULL),
                     0);
    script.written += length;
}

ptrdiff_t try_read(void)
{
    uint8_t byte = 0;
    return sheaf_recv(script.socket, &byte, 1);
}

unsigned take_events(void)
{
    pass(0);
    const unsigned events = script.events;
    script.events = 0;
    return events;
}

struct sheaf_tcp_info info(void)
{
    struct sheaf_tcp_info figures = {.size = sizeof figures};
    assert_int_equal(sheaf_tcp_info(script.socket, &figures), 0);
    return figures;
}

void record_completion(const struct sheaf_completion *completion, void *context)
{
    (void)context;
    script.completions[script.completed++ % SCRIPT_COMPLETIONS] = *completion;
}
