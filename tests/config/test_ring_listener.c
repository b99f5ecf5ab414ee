/* A listening ring with many frontends: arrivals, departures, the limit, and silent clients. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "api/links.h"
#include "config/link_open.h"
#include "config/ring_listener.h"
#include "link/link.h"
#include "os/unix_socket.h"
#include "support/check.h"
#include "support/counting_heap.h"

#define FRONTENDS (LISTENER_FRONTENDS_MAX + 1)

struct fixture;

struct guest {
    struct fixture *fixture;
    struct sheaf_stack *stack;
    struct sheaf_link *link;
};

struct fixture {
    char folder[32];
    struct sockaddr_un address;
    struct test_heap heap;
    struct sheaf_loop *loop;
    struct ring_listener *listener;
    struct sheaf_stack *shared; /* of all ports, or NULL for a stack each */
    const char *refusal;
    struct guest guests[FRONTENDS + 2];
    size_t arrivals;
    size_t departures;
    char reason[LINK_REASON_SIZE];
    uint64_t deadline;
};

#define RUN_UNTIL(fixture, condition)                                          \
    while (!(condition)) {                                                     \
        assert_true(sheaf_loop_run((fixture)->loop, (fixture)->deadline) > 0); \
        assert_true(sheaf_now() < (fixture)->deadline);                        \
    }

static struct sheaf_stack *new_stack(struct fixture *fixture)
{
    const struct sheaf_stack_options options = {.size = sizeof options,
                                                .allocate = test_heap_allocate,
                                                .release = test_heap_release,
                                                .context = &fixture->heap};
    struct sheaf_stack *stack;
    assert_int_equal(sheaf_loop_new_stack(fixture->loop, &options, &stack), 0);
    return stack;
}

static void arrived(void *context, struct ring_client *ring_client)
{
    struct fixture *fixture = context;
    if (fixture->refusal) {
        ring_client_refuse(ring_client, fixture->refusal);
        return;
    }
    struct guest *guest = &fixture->guests[fixture->arrivals++];
    struct sheaf_error error;
    *guest = (struct guest){fixture, fixture->shared ? fixture->shared : new_stack(fixture), NULL};
    assert_int_equal(ring_client_accept(ring_client, guest->stack, guest, &guest->link, &error), 0);
}

static void departed(void *link_context, struct sheaf_link *link, const char *reason)
{
    struct guest *guest = link_context;
    struct fixture *fixture = guest->fixture;
    assert_ptr_equal(link, guest->link);
    assert_false(sheaf_link_is_up(link));
    snprintf(fixture->reason, sizeof fixture->reason, "%s", reason);
    fixture->departures++;
    if (fixture->shared)
        sheaf_link_close(link);
    else
        sheaf_stack_free(guest->stack);
    guest->link = NULL;
}

static int set_up(void **state)
{
    static const struct listener_calls calls = {.arrived = arrived, .departed = departed};
    struct fixture *fixture = test_calloc(1, sizeof *fixture);
    *fixture =
        (struct fixture){.folder = "/tmp/sheaf-XXXXXX", .deadline = sheaf_now() + 60 * SECOND};
    assert_non_null(mkdtemp(fixture->folder));
    assert_int_equal(sheaf_loop_new(&fixture->loop), 0);

    char text[128];
    struct spec spec;
    struct sheaf_error error;
    snprintf(text, sizeof text, "ring:%s/ring,listen,mtu=9000,delay=1us", fixture->folder);
    assert_int_equal(spec_parse(text, &spec, &error), 0);
    assert_int_equal(unix_address_init(&fixture->address, spec.name, &error), 0);
    assert_int_equal(
        ring_listener_open(fixture->loop, &spec, &calls, fixture, &fixture->listener, &error), 0);
    *state = fixture;
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    ring_listener_close(fixture->listener);
    sheaf_loop_free(fixture->loop);
    assert_int_equal(fixture->heap.objects, 0);
    assert_int_equal(rmdir(fixture->folder), 0);
    test_free(fixture);
    return 0;
}

static struct sheaf_link *call(struct fixture *fixture, struct sheaf_stack *stack)
{
    char spec[128];
    struct sheaf_link *link;
    snprintf(spec, sizeof spec, "ring:%s", fixture->address.sun_path);
    assert_int_equal(sheaf_link_open(stack, spec, &link, NULL), 0);
    return link;
}

static struct sheaf_link *join(struct fixture *fixture, struct sheaf_stack *stack)
{
    struct sheaf_link *link = call(fixture, stack);
    RUN_UNTIL(fixture, sheaf_link_is_up(link));
    return link;
}

static bool was_told(const struct sheaf_link *link, const char *text)
{
    return strstr(stack_link(link)->device->down_reason, text) != NULL;
}

static void each_frontend_gets_a_link_with_the_settings_and_memory_of_its_own(void **state)
{
    struct fixture *fixture = *state;
    fixture->shared = new_stack(fixture);
    struct sheaf_link *first = join(fixture, new_stack(fixture));
    struct sheaf_link *second = join(fixture, new_stack(fixture));
    const struct link_queue *ports[] = {stack_link(fixture->guests[0].link),
                                        stack_link(fixture->guests[1].link)};
    assert_ptr_not_equal(ports[0]->region, ports[1]->region);
    assert_non_null(ports[1]->impairment);
    assert_int_equal(stack_link(second)->device->caps.mtu, 9000);

    sheaf_link_close(first);
    RUN_UNTIL(fixture, fixture->departures == 1);
    assert_null(fixture->guests[0].link);
    assert_string_equal(fixture->reason, "the peer closed the link");
    assert_true(sheaf_link_is_up(second) && ports[1]->device->up);
}

static void the_owner_may_free_a_guests_stack_at_any_time(void **state)
{
    struct fixture *fixture = *state;
    struct sheaf_stack *stack = new_stack(fixture);
    struct sheaf_link *link = join(fixture, stack);
    sheaf_stack_free(fixture->guests[0].stack);
    RUN_UNTIL(fixture, fixture->arrivals == 2 && sheaf_link_is_up(link));
    assert_int_equal(fixture->departures, 0);

    sheaf_stack_free(stack);
    RUN_UNTIL(fixture, fixture->departures == 1);
    assert_null(fixture->guests[1].link);
}

static void a_refused_frontend_gets_the_reason_and_retries(void **state)
{
    struct fixture *fixture = *state;
    fixture->refusal = "not today";
    struct sheaf_link *link = call(fixture, new_stack(fixture));
    RUN_UNTIL(fixture, was_told(link, "not today"));
    fixture->refusal = NULL;
    RUN_UNTIL(fixture, sheaf_link_is_up(link));
}

static void past_the_limit_a_frontend_waits_for_a_place(void **state)
{
    struct fixture *fixture = *state;
    struct rlimit files;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &files), 0);
    files.rlim_cur = files.rlim_max;
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &files), 0);

    struct sheaf_link *link = NULL;
    for (size_t i = 0; i < LISTENER_FRONTENDS_MAX; i++)
        link = join(fixture, new_stack(fixture));
    struct sheaf_link *late = call(fixture, new_stack(fixture));
    RUN_UNTIL(fixture, was_told(late, "its limit of 256 frontends"));
    assert_int_equal(fixture->arrivals, LISTENER_FRONTENDS_MAX);
    sheaf_link_close(link);
    RUN_UNTIL(fixture, sheaf_link_is_up(late));
}

static void silent_clients_use_no_link_and_block_no_other(void **state)
{
    struct fixture *fixture = *state;
    int sockets[LISTENER_PENDING_MAX + 1];
    for (size_t i = 0; i < ARRAY_LENGTH(sockets); i++) {
        sockets[i] = unix_connect(&fixture->address, SOCK_SEQPACKET);
        assert_true(sockets[i] >= 0);
        assert_true(sheaf_loop_run(fixture->loop, fixture->deadline) > 0);
    }
    join(fixture, new_stack(fixture));
    assert_int_equal(fixture->arrivals, 1);

    char text[256] = "";
    struct descriptors descriptors;
    assert_true(unix_receive(sockets[0], text, sizeof text - 1, &descriptors) > 0);
    assert_non_null(strstr(text, "silent"));
    assert_int_equal(unix_receive(sockets[2], text, sizeof text, &descriptors), -EAGAIN);
    for (size_t i = 0; i < ARRAY_LENGTH(sockets); i++)
        close(sockets[i]);
    assert_true(sheaf_loop_run(fixture->loop, fixture->deadline) > 0);
    assert_int_equal(fixture->arrivals, 1);
}

static void a_failed_handshake_is_a_departure(void **state)
{
    struct fixture *fixture = *state;
    const int socket = unix_connect(&fixture->address, SOCK_SEQPACKET);
    assert_int_equal(unix_send(socket, "hello\n", 6, NULL), 0);
    RUN_UNTIL(fixture, fixture->departures == 1);
    assert_string_equal(fixture->reason, "the peer does not speak the ring protocol");
    close(socket);
}

static void links_outlive_their_listener(void **state)
{
    struct fixture *fixture = *state;
    struct sheaf_link *link = join(fixture, new_stack(fixture));
    ring_listener_close(fixture->listener);
    fixture->listener = NULL;
    sheaf_link_close(link);
    RUN_UNTIL(fixture, !sheaf_link_is_up(fixture->guests[0].link));
    assert_int_equal(fixture->departures, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(each_frontend_gets_a_link_with_the_settings_and_memory_of_its_own),
        TEST(the_owner_may_free_a_guests_stack_at_any_time),
        TEST(a_refused_frontend_gets_the_reason_and_retries),
        TEST(past_the_limit_a_frontend_waits_for_a_place),
        TEST(silent_clients_use_no_link_and_block_no_other),
        TEST(a_failed_handshake_is_a_departure),
        TEST(links_outlive_their_listener),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
