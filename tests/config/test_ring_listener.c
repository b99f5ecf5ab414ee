/* A listening ring with many frontends: arrivals, departures, the limit, and silent callers. */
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

struct scene;

struct guest {
    struct scene *scene;
    struct sheaf_stack *stack;
    struct sheaf_link *link;
};

struct scene {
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

#define RUN_UNTIL(scene, condition)                                        \
    while (!(condition)) {                                                 \
        assert_true(sheaf_loop_run((scene)->loop, (scene)->deadline) > 0); \
        assert_true(sheaf_now() < (scene)->deadline);                      \
    }

static struct sheaf_stack *new_stack(struct scene *scene)
{
    const struct sheaf_stack_options options = {.size = sizeof options,
                                                .allocate = test_heap_allocate,
                                                .release = test_heap_release,
                                                .context = &scene->heap};
    struct sheaf_stack *stack;
    assert_int_equal(sheaf_loop_new_stack(scene->loop, &options, &stack), 0);
    return stack;
}

static void arrived(void *context, struct ring_client *ring_client)
{
    struct scene *scene = context;
    if (scene->refusal) {
        ring_client_refuse(ring_client, scene->refusal);
        return;
    }
    struct guest *guest = &scene->guests[scene->arrivals++];
    struct sheaf_error error;
    *guest = (struct guest){scene, scene->shared ? scene->shared : new_stack(scene), NULL};
    assert_int_equal(ring_client_accept(ring_client, guest->stack, guest, &guest->link, &error), 0);
}

static void departed(void *link_context, struct sheaf_link *link, const char *reason)
{
    struct guest *guest = link_context;
    struct scene *scene = guest->scene;
    assert_ptr_equal(link, guest->link);
    assert_false(sheaf_link_is_up(link));
    snprintf(scene->reason, sizeof scene->reason, "%s", reason);
    scene->departures++;
    if (scene->shared)
        sheaf_link_close(link);
    else
        sheaf_stack_free(guest->stack);
    guest->link = NULL;
}

static int set_up(void **state)
{
    static const struct listener_calls calls = {.arrived = arrived, .departed = departed};
    struct scene *scene = test_calloc(1, sizeof *scene);
    *scene = (struct scene){.folder = "/tmp/sheaf-XXXXXX", .deadline = sheaf_now() + 60 * SECOND};
    assert_non_null(mkdtemp(scene->folder));
    assert_int_equal(sheaf_loop_new(&scene->loop), 0);

    char text[128];
    struct spec spec;
    struct sheaf_error error;
    snprintf(text, sizeof text, "ring:%s/ring,listen,mtu=9000,delay=1us", scene->folder);
    assert_int_equal(spec_parse(text, &spec, &error), 0);
    assert_int_equal(unix_address_init(&scene->address, spec.name, &error), 0);
    assert_int_equal(
        ring_listener_open(scene->loop, &spec, &calls, scene, &scene->listener, &error), 0);
    *state = scene;
    return 0;
}

static int tear_down(void **state)
{
    struct scene *scene = *state;
    ring_listener_close(scene->listener);
    sheaf_loop_free(scene->loop);
    assert_int_equal(scene->heap.objects, 0);
    assert_int_equal(rmdir(scene->folder), 0);
    test_free(scene);
    return 0;
}

static struct sheaf_link *call(struct scene *scene, struct sheaf_stack *stack)
{
    char spec[128];
    struct sheaf_link *link;
    snprintf(spec, sizeof spec, "ring:%s", scene->address.sun_path);
    assert_int_equal(sheaf_link_open(stack, spec, &link, NULL), 0);
    return link;
}

static struct sheaf_link *join(struct scene *scene, struct sheaf_stack *stack)
{
    struct sheaf_link *link = call(scene, stack);
    RUN_UNTIL(scene, sheaf_link_is_up(link));
    return link;
}

static bool was_told(const struct sheaf_link *link, const char *text)
{
    return strstr(stack_link(link)->device->down_reason, text) != NULL;
}

static void each_frontend_gets_a_link_with_the_settings_and_memory_of_its_own(void **state)
{
    struct scene *scene = *state;
    scene->shared = new_stack(scene);
    struct sheaf_link *first = join(scene, new_stack(scene));
    struct sheaf_link *second = join(scene, new_stack(scene));
    const struct link_queue *ports[] = {stack_link(scene->guests[0].link),
                                        stack_link(scene->guests[1].link)};
    assert_ptr_not_equal(ports[0]->region, ports[1]->region);
    assert_non_null(ports[1]->impairment);
    assert_int_equal(stack_link(second)->device->caps.mtu, 9000);

    sheaf_link_close(first);
    RUN_UNTIL(scene, scene->departures == 1);
    assert_null(scene->guests[0].link);
    assert_string_equal(scene->reason, "the peer closed the link");
    assert_true(sheaf_link_is_up(second) && ports[1]->device->up);
}

static void the_owner_may_free_a_guests_stack_at_any_time(void **state)
{
    struct scene *scene = *state;
    struct sheaf_stack *stack = new_stack(scene);
    struct sheaf_link *link = join(scene, stack);
    sheaf_stack_free(scene->guests[0].stack);
    RUN_UNTIL(scene, scene->arrivals == 2 && sheaf_link_is_up(link));
    assert_int_equal(scene->departures, 0);

    sheaf_stack_free(stack);
    RUN_UNTIL(scene, scene->departures == 1);
    assert_null(scene->guests[1].link);
}

static void a_refused_frontend_hears_why_and_tries_again(void **state)
{
    struct scene *scene = *state;
    scene->refusal = "not today";
    struct sheaf_link *link = call(scene, new_stack(scene));
    RUN_UNTIL(scene, was_told(link, "not today"));
    scene->refusal = NULL;
    RUN_UNTIL(scene, sheaf_link_is_up(link));
}

static void past_the_limit_a_frontend_waits_for_a_place(void **state)
{
    struct scene *scene = *state;
    struct rlimit files;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &files), 0);
    files.rlim_cur = files.rlim_max;
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &files), 0);

    struct sheaf_link *link = NULL;
    for (size_t i = 0; i < LISTENER_FRONTENDS_MAX; i++)
        link = join(scene, new_stack(scene));
    struct sheaf_link *late = call(scene, new_stack(scene));
    RUN_UNTIL(scene, was_told(late, "its limit of 256 frontends"));
    assert_int_equal(scene->arrivals, LISTENER_FRONTENDS_MAX);
    sheaf_link_close(link);
    RUN_UNTIL(scene, sheaf_link_is_up(late));
}

static void silent_callers_cost_no_link_and_block_nobody(void **state)
{
    struct scene *scene = *state;
    int sockets[LISTENER_PENDING_MAX + 1];
    for (size_t i = 0; i < ARRAY_LENGTH(sockets); i++) {
        sockets[i] = unix_connect(&scene->address, SOCK_SEQPACKET);
        assert_true(sockets[i] >= 0);
        assert_true(sheaf_loop_run(scene->loop, scene->deadline) > 0);
    }
    join(scene, new_stack(scene));
    assert_int_equal(scene->arrivals, 1);

    char text[256] = "";
    struct descriptors descriptors;
    assert_true(unix_receive(sockets[0], text, sizeof text - 1, &descriptors) > 0);
    assert_non_null(strstr(text, "silent"));
    assert_int_equal(unix_receive(sockets[2], text, sizeof text, &descriptors), -EAGAIN);
    for (size_t i = 0; i < ARRAY_LENGTH(sockets); i++)
        close(sockets[i]);
    assert_true(sheaf_loop_run(scene->loop, scene->deadline) > 0);
    assert_int_equal(scene->arrivals, 1);
}

static void a_failed_handshake_is_a_departure(void **state)
{
    struct scene *scene = *state;
    const int socket = unix_connect(&scene->address, SOCK_SEQPACKET);
    assert_int_equal(unix_send(socket, "hello\n", 6, NULL), 0);
    RUN_UNTIL(scene, scene->departures == 1);
    assert_string_equal(scene->reason, "the peer does not speak the ring protocol");
    close(socket);
}

static void links_outlive_their_listener(void **state)
{
    struct scene *scene = *state;
    struct sheaf_link *link = join(scene, new_stack(scene));
    ring_listener_close(scene->listener);
    scene->listener = NULL;
    sheaf_link_close(link);
    RUN_UNTIL(scene, !sheaf_link_is_up(scene->guests[0].link));
    assert_int_equal(scene->departures, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(each_frontend_gets_a_link_with_the_settings_and_memory_of_its_own),
        TEST(the_owner_may_free_a_guests_stack_at_any_time),
        TEST(a_refused_frontend_hears_why_and_tries_again),
        TEST(past_the_limit_a_frontend_waits_for_a_place),
        TEST(silent_callers_cost_no_link_and_block_nobody),
        TEST(a_failed_handshake_is_a_departure),
        TEST(links_outlive_their_listener),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
