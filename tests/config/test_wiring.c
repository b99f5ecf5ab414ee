/* What wiring does to the caller's memory on Linux, and that a stale hit does no harm. */
#include <sheaf/host.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"
#include "support/check.h"
#include "support/counter.h"

#define SIZE (64 * KIB)
#define TIMEOUT (30 * SECOND)

static struct fixture {
    struct sheaf_loop *loop;
    struct sheaf_stack *stack;
    struct sheaf_socket *sender;
    struct sheaf_socket *receiver;
    ptrdiff_t result;
    uint8_t round;
} fixture;

static void step(void)
{
    assert_true(sheaf_loop_run(fixture.loop, sheaf_now() + TIMEOUT) > 0);
}

static void begin(uint64_t flags)
{
    const struct sheaf_stack_options options = {.size = sizeof options, .flags = flags};
    struct sheaf_endpoint server = {.port = 80};
    struct sheaf_link *link;
    struct sheaf_socket *listener;
    fixture = (struct fixture){0};
    assert_int_equal(sheaf_loop_new(&fixture.loop), 0);
    assert_int_equal(sheaf_loop_new_stack(fixture.loop, &options, &fixture.stack), 0);
    assert_int_equal(sheaf_link_open(fixture.stack, "loop,addr=192.0.2.1/24", &link, NULL), 0);
    assert_int_equal(sheaf_socket_new(fixture.stack, SHEAF_TCP, &listener), 0);
    assert_int_equal(sheaf_socket_new(fixture.stack, SHEAF_TCP, &fixture.sender), 0);
    assert_int_equal(sheaf_bind(listener, &server), 0);
    assert_int_equal(sheaf_listen(listener, 1), 0);
    assert_int_equal(sheaf_address_parse("192.0.2.1", &server.address), 0);
    assert_int_equal(sheaf_connect(fixture.sender, &server), 0);
    while (sheaf_accept(listener, &fixture.receiver) == -EAGAIN)
        step();
}

static void record_result(const struct sheaf_completion *completion, void *context)
{
    (void)context;
    fixture.result = completion->result;
}

static void post(uint8_t *buffer)
{
    fixture.result = 0;
    assert_int_equal(sheaf_post_read(fixture.receiver, buffer, SIZE, record_result, NULL), 0);
}

/* Each round's bytes differ from the last's. */
static void receive_into(uint8_t *buffer)
{
    uint8_t message[10000];
    memset(message, ++fixture.round, sizeof message);
    post(buffer);
    assert_int_equal(sheaf_send(fixture.sender, message, sizeof message), sizeof message);
    while (!fixture.result)
        step();
    assert_int_equal(fixture.result, sizeof message);
    assert_memory_equal(buffer, message, sizeof message);
}

static uint8_t *map_at(void *address, size_t size)
{
    uint8_t *mapped =
        mmap(address, size, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED_NOREPLACE : 0), -1, 0);
    assert_true(mapped != MAP_FAILED);
    return mapped;
}

static size_t resident(uint8_t *buffer)
{
    const size_t page = (size_t)getpagesize();
    unsigned char pages[SIZE / (4 * KIB)];
    size_t bytes = 0;
    assert_int_equal(mincore(buffer, SIZE, pages), 0);
    for (size_t i = 0; i < SIZE / page; i++)
        bytes += pages[i] & 1 ? page : 0;
    return bytes;
}

/* A line of /proc/self/status, in bytes. */
static size_t status_of(const char *key)
{
    char line[256];
    FILE *file = fopen("/proc/self/status", "re");
    while (fgets(line, sizeof line, file) && strncmp(line, key, strlen(key)) != 0)
        continue;
    fclose(file);
    return strtoul(line + strlen(key), NULL, 10) * KIB;
}

static void a_posted_buffer_is_faulted_in_unless_wiring_is_off(void **state)
{
    (void)state;
    for (int off = 0; off < 2; off++) {
        uint8_t *buffer = map_at(NULL, SIZE);
        begin(off ? SHEAF_STACK_NO_WIRING : 0);
        post(buffer);
        assert_int_equal(resident(buffer), off ? 0 : SIZE);
        assert_int_equal(counter_of(fixture.stack, "wired_misses"), !off);
        sheaf_loop_free(fixture.loop);
        munmap(buffer, SIZE);
    }
}

static void the_callers_own_use_of_the_memory_is_undisturbed(void **state)
{
    (void)state;
    uint8_t *buffer = map_at(NULL, 4 * SIZE);
    begin(0);
    receive_into(buffer + SIZE);
    assert_int_equal(madvise(buffer, 4 * SIZE, MADV_DONTNEED), 0);
    assert_int_equal(buffer[SIZE], 0);
    receive_into(buffer + SIZE);
    buffer = mremap(buffer, 4 * SIZE, 8 * SIZE, MREMAP_MAYMOVE);
    assert_true(buffer != MAP_FAILED);
    receive_into(buffer);
    /* The sanitizers turn mlock() itself into nothing. */
    assert_int_equal(mlock2(buffer, SIZE, MLOCK_ONFAULT), 0);
    sheaf_loop_free(fixture.loop);
    assert_int_equal(status_of("VmLck:"), SIZE);
    munmap(buffer, 8 * SIZE);
}

static void munmap_then_mmap_at_the_same_address_is_a_harmless_hit(void **state)
{
    (void)state;
    uint8_t *buffer = map_at(NULL, SIZE);
    begin(0);
    receive_into(buffer);
    munmap(buffer, SIZE);
    receive_into(map_at(buffer, SIZE));
    assert_int_equal(counter_of(fixture.stack, "wired_hits"), 1);
    assert_true(resident(buffer) < SIZE || getpagesize() >= (int)SIZE);

    sheaf_memory_changed(fixture.stack);
    receive_into(buffer);
    assert_int_equal(counter_of(fixture.stack, "wired_misses"), 2);
    assert_int_equal(resident(buffer), SIZE);
    munmap(buffer, SIZE);
    sheaf_loop_free(fixture.loop);
}

/* ASan would otherwise keep a freed address out of use. */
const char *__asan_default_options(void); /* NOLINT */
const char *__asan_default_options(void)  /* NOLINT */
{
    return "quarantine_size_mb=0:thread_local_quarantine_size_kb=0";
}

static void free_then_malloc_at_the_same_address_is_a_harmless_hit(void **state)
{
    (void)state;
    begin(0);
    for (int i = 0; i < 10; i++) {
        uint8_t *buffer = malloc(SIZE);
        receive_into(buffer);
        free(buffer);
    }
    assert_in_range(counter_of(fixture.stack, "wired_hits"), 1, 9);
    sheaf_loop_free(fixture.loop);
}

/* An io_uring, for one, interrupts its maker some 20 ms after it is closed. */
static void no_wait_is_interrupted_after_a_loop_is_freed(void **state)
{
    (void)state;
    uint8_t *buffer = map_at(NULL, SIZE);
    begin(0);
    receive_into(buffer);
    sheaf_loop_free(fixture.loop);
    assert_int_equal(sheaf_loop_new(&fixture.loop), 0);
    assert_int_equal(sheaf_loop_run(fixture.loop, sheaf_now() + 300 * MILLISECOND), 0);
    sheaf_loop_free(fixture.loop);
    munmap(buffer, SIZE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_posted_buffer_is_faulted_in_unless_wiring_is_off),
        cmocka_unit_test(the_callers_own_use_of_the_memory_is_undisturbed),
        cmocka_unit_test(munmap_then_mmap_at_the_same_address_is_a_harmless_hit),
        cmocka_unit_test(free_then_malloc_at_the_same_address_is_a_harmless_hit),
        cmocka_unit_test(no_wait_is_interrupted_after_a_loop_is_freed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
