/* Tests which buffers a socket keeps wired, and in what order it has them faulted in. */
#include <stdio.h>

#include "api/stack.h"
#include "sockbuf/wired_buffers.h"
#include "support/packet_script.h"

#define SIZE (4 * KIB)

static uint8_t buffers[26][SIZE];

/* Writes "+a" when it wires the first buffer for a read, and ">a" for a write. */
static struct {
    char log[4096];
    size_t wirings;
} host;

static void note(char sign, size_t index)
{
    const size_t length = strlen(host.log);
    snprintf(host.log + length, sizeof host.log - length, "%c%c", sign, (char)('a' + index));
}

static void wire(void *address, size_t length, bool to_fill)
{
    (void)length;
    note(to_fill ? '+' : '>', ((uintptr_t)address - (uintptr_t)buffers) / SIZE % 26);
    host.wirings++;
}

static void expect_calls(const char *calls)
{
    assert_string_equal(host.log, calls);
    host.log[0] = '\0';
}

static void begin(void)
{
    memset(&host, 0, sizeof host);
    script_begin((struct script_setup){.borrowed_frames = true});
    stack_set_wire_hook(script.stack, wire);
    establish("sackok");
}

static void ignore(const struct sheaf_completion *completion, void *context)
{
    (void)completion;
    (void)context;
}

static void post(void *buffer, size_t length)
{
    assert_int_equal(sheaf_post_read(script.socket, buffer, length, ignore, NULL), 0);
}

static void use(void *buffer, size_t length)
{
    post(buffer, length);
    assert_int_equal(sheaf_cancel(script.socket, buffer), 0);
    pass(0);
}

static void use_each(const char *names)
{
    for (; *names; names++)
        use(buffers[*names - 'a'], SIZE);
}

static void check_counts(uint64_t hits, uint64_t misses)
{
    assert_int_equal(counter("wired_hits"), hits);
    assert_int_equal(counter("wired_misses"), misses);
}

SCRIPT_TEST(the_older_gives_way_to_a_third)
{
    begin();
    use_each("ababba");
    expect_calls("+a+b");
    check_counts(4, 2);
    use_each("cad");
    expect_calls("+c+d");
    check_counts(5, 4);
    use_each("adb");
    expect_calls("+b");
}

SCRIPT_TEST(a_match_needs_address_length_and_generation)
{
    begin();
    use(buffers[0], SIZE);
    use(buffers[0], SIZE + 1);
    use(buffers[0] + 1, SIZE + 1);
    check_counts(0, 3);
    use_each("bc");
    host.log[0] = '\0';
    sheaf_memory_changed(script.stack);
    use_each("cbcb");
    expect_calls("+c+b");
    check_counts(2, 7);
}

SCRIPT_TEST(the_allocator_raises_the_generation)
{
    begin();
    use_each("a");
    void *buffer = sheaf_buffer_new(script.link, SIZE);
    use_each("aa");
    sheaf_buffer_free(script.stack, buffer);
    use_each("aa");
    expect_calls("+a+a+a");
}

SCRIPT_TEST(any_number_of_reads_queue_and_two_are_armed)
{
    begin();
    for (size_t i = 0; i < 26; i++)
        post(buffers[i], SIZE);
    expect_calls("+a+b");
    inject(". 1:%zu ack 1", SIZE + 1);
    expect_calls("+c");
    inject(". %zu:%zu ack 1", SIZE + 1, 4 * SIZE + 1);
    expect_calls("+d+e+f");
    assert_memory_equal(buffers, script_stream, 4 * SIZE);
    script_end();
}

SCRIPT_TEST(writes_are_wired_too)
{
    begin();
    for (int i = 0; i < 3; i++)
        assert_int_equal(sheaf_post_write(script.socket, buffers[0], SIZE, ignore, NULL), 0);
    expect_calls(">a");
    check_counts(2, 1);
    script_end();
}

SCRIPT_TEST(lengths_outside_the_limits_are_passed_over)
{
    begin();
    use(buffers, WIRED_LENGTH_MIN - 1);
    use(buffers, WIRED_LENGTH_MAX + 1);
    check_counts(0, 0);
    use(buffers, WIRED_LENGTH_MAX);
    expect_calls("+a");
}

SCRIPT_TEST(cycling_through_buffers_is_rationed_and_starves_no_pair)
{
    begin();
    for (int i = 0; i < 200; i++)
        use_each("abcdefghijklmnopqrstuvwxyz");
    assert_in_range(host.wirings, 200, 250);
    host.log[0] = '\0';
    use_each("ababab");
    expect_calls("+a+b");
    check_counts(2, 200 * 26 + 4);
    pass(SECOND);
    use_each("c");
    expect_calls("+c");
}

SCRIPT_TEST(buffers_are_freed_in_any_order)
{
    enum {
        COUNT = 1000
    };
    static uint8_t *made[COUNT];
    begin();
    const size_t objects = script.heap.objects;
    for (size_t i = 0; i < COUNT; i++)
        assert_non_null(made[i] = sheaf_buffer_new(script.link, 100));
    sheaf_buffer_free(script.stack, NULL);
    sheaf_buffer_free(script.stack, made[5] + 1);
    for (size_t i = 0; i < COUNT; i++) {
        assert_int_equal(script.heap.objects, objects + 2 * (COUNT - i));
        sheaf_buffer_free(script.stack, made[i * 37 % COUNT]);
    }
}

int main(void)
{
    return script_run();
}
