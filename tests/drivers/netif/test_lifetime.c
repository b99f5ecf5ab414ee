/* Socket files, ends that come and go, and running short of memory or descriptors. */
#include "drivers/netif/ring_fixture.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/unix_socket.h"

static void assert_open_fails(struct fixture *fixture, const char *path, bool listen, int result,
                              const char *cause)
{
    const struct ring_settings ring = {.path = path, .listen = listen};
    struct sheaf_error error;
    struct link_queue *link;
    assert_int_equal(ring_link_open(fixture->pool, fixture->back.poller, &ring,
                                    &fixture->back.settings, &link, &error),
                     result);
    if (!strstr(error.text, cause) || !strstr(error.text, "; "))
        fail_msg("\"%s\" lacks \"%s\" or a cure", error.text, cause);
}

static int bind_socket(const char *path, int type)
{
    struct sockaddr_un address;
    struct sheaf_error error;
    assert_int_equal(unix_address_init(&address, path, &error), 0);
    const int fd = socket(AF_UNIX, type, 0);
    assert_int_equal(bind(fd, (const struct sockaddr *)&address, sizeof address), 0);
    return fd;
}

static void bad_paths_name_cause_and_cure(void **state)
{
    (void)state;
    struct fixture fixture;
    ring_fixture_init(&fixture);
    for (unsigned listen = 0; listen < 2; listen++) {
        char path[200];
        snprintf(path, sizeof path, "%s/%0120d", fixture.folder, 0);
        assert_open_fails(&fixture, path, listen, -ENAMETOOLONG, "too long");
        snprintf(path, sizeof path, "%s/missing/ring", fixture.folder);
        assert_open_fails(&fixture, path, listen, -ENOENT, "folder");
        assert_open_fails(&fixture, "", listen, -EINVAL, "empty");
        assert_open_fails(&fixture, fixture.folder, listen, -ENOTSOCK, "not a socket");

        close(creat(fixture.path, 0600));
        assert_open_fails(&fixture, fixture.path, listen, -ENOTSOCK, "not a socket");
        assert_int_equal(unlink(fixture.path), 0);

        const int other = bind_socket(fixture.path, listen ? SOCK_DGRAM : SOCK_STREAM);
        assert_open_fails(&fixture, fixture.path, listen, listen ? -EADDRINUSE : -EPROTOTYPE,
                          "another pro");
        close(other);
        assert_int_equal(unlink(fixture.path), 0);
    }
    ring_fixture_finish(&fixture);
}

static void a_stale_socket_is_replaced_and_a_live_one_undisturbed(void **state)
{
    (void)state;
    struct fixture fixture;
    ring_fixture_init(&fixture);
    close(bind_socket(fixture.path, SOCK_SEQPACKET));
    const mode_t mask = umask(0);
    ring_fixture_open(&fixture, &fixture.back);
    umask(mask);
    struct stat status;
    assert_int_equal(stat(fixture.path, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);

    assert_open_fails(&fixture, fixture.path, true, -EADDRINUSE, "in use");
    assert_int_equal(poller_wait(fixture.back.poller, 0), 0);
    ring_fixture_open(&fixture, &fixture.front);
    ring_fixture_run_until_idle(&fixture);
    assert_true(fixture.front.link->device->up);
    ring_fixture_finish(&fixture);
}

static void a_successors_socket_file_is_left_alone(void **state)
{
    (void)state;
    struct fixture fixture;
    ring_fixture_init(&fixture);
    ring_fixture_open(&fixture, &fixture.back);
    assert_int_equal(unlink(fixture.path), 0);
    close(bind_socket(fixture.path, SOCK_SEQPACKET));
    ring_fixture_close(&fixture.back);
    assert_int_equal(unlink(fixture.path), 0);
    ring_fixture_finish(&fixture);
}

static void the_frontend_may_start_first(void **state)
{
    (void)state;
    struct fixture fixture;
    struct app_memory app_memory;
    ring_fixture_init(&fixture);
    ring_fixture_open(&fixture, &fixture.front);
    app_memory_init(&app_memory, fixture.front.link->region, 8 * KIB);
    ring_fixture_wait(&fixture, 30 * SECOND);
    end_assert_down(&fixture.front, "waiting for a backend");
    assert_true(link_prepare_sleep(fixture.front.link));
    ring_fixture_open(&fixture, &fixture.back);
    ring_fixture_wait(&fixture, 101 * MILLISECOND);

    end_send(&fixture.front, frame_of(fixture.pool, &app_memory, 0, 8000));
    ring_fixture_run_until_idle(&fixture);
    frame_assert_pattern(fixture.back.received.head, FRAME_HEADERS, 0);
    assert_int_equal(counters_total_copied(fixture.counters), 0);
    ring_fixture_close(&fixture.front);
    app_memory_finish(&app_memory);
    ring_fixture_finish(&fixture);
}

static void a_second_frontend_waits_its_turn(void **state)
{
    (void)state;
    struct fixture fixture;
    ring_fixture_init(&fixture);
    ring_fixture_connect(&fixture);
    struct link_queue *first = fixture.front.link;
    ring_fixture_open(&fixture, &fixture.front);
    const struct region *region = fixture.front.link->region;
    ring_fixture_wait(&fixture, SECOND);
    end_assert_down(&fixture.front, "busy with another frontend");
    assert_true(fixture.back.link->device->up && first->device->up);

    link_destroy(first);
    ring_fixture_wait(&fixture, 200 * MILLISECOND);
    assert_true(fixture.front.link->device->up);
    assert_ptr_equal(fixture.front.link->region, region);
    ring_fixture_finish(&fixture);
}

static void restart(bool backend_leaves, bool receive_copy)
{
    struct fixture fixture;
    struct app_memory parting;
    struct app_memory staying;
    ring_fixture_init(&fixture);
    fixture.front.ring.receive_copy = receive_copy;
    ring_fixture_connect(&fixture);
    struct end *leaver = backend_leaves ? &fixture.back : &fixture.front;
    struct end *stayer = backend_leaves ? &fixture.front : &fixture.back;
    app_memory_init(&parting, NULL, 16 * KIB);
    app_memory_init(&staying, stayer->link->region, 16 * KIB);

    /* Each end holds a borrowed frame, and the leaver's last frames have not been read. */
    end_send(stayer, frame_of(fixture.pool, &staying, 0, 9000));
    ring_fixture_run_until_idle(&fixture);
    for (size_t i = 0; i < 100; i++)
        end_send(leaver, frame_of(fixture.pool, &parting, i, 1));
    ring_fixture_close(leaver);
    app_memory_finish(&parting);
    assert_true(poller_wait(stayer->poller, 0) > 0);
    assert_false(link_prepare_sleep(stayer->link));
    ring_fixture_run_until_idle(&fixture);
    end_assert_down(stayer, "closed the link");
    assert_int_equal(stayer->received.count, 100);
    assert_int_equal(stayer->link->rx_budget.borrowed, 0);
    assert_int_equal(staying.store.references, 1);

    /* Also where it was shown to nobody, since it holds the leaver's bytes. */
    assert_ptr_not_equal(stayer->link->region, staying.region);

    ring_fixture_open(&fixture, leaver);
    ring_fixture_wait(&fixture, 100 * MILLISECOND);
    assert_true(leaver->link->device->up && stayer->link->device->up);
    frame_assert_pattern(leaver->received.head, FRAME_HEADERS, 0);
    frame_assert_pattern(stayer->received.tail, FRAME_HEADERS, 99);
    const size_t mappings = ring_fixture_mappings();
    ring_fixture_discard(&fixture, leaver);
    ring_fixture_discard(&fixture, stayer);
    assert_true(ring_fixture_mappings() < mappings);

    const uint64_t copied = counters_total_copied(fixture.counters);
    end_send(stayer, frame_of(fixture.pool, &staying, 7, 9000));
    ring_fixture_run_until_idle(&fixture);
    frame_assert_pattern(leaver->received.head, FRAME_HEADERS, 7);
    assert_int_equal(counters_total_copied(fixture.counters) - copied, 9000);
    app_memory_finish(&staying);
    ring_fixture_finish(&fixture);
}

static void either_end_restarts_with_frames_still_borrowed(void **state)
{
    (void)state;
    for (unsigned variant = 0; variant < 4; variant++)
        restart(variant & 1, variant & 2);
}

static void memory_that_went_back_to_its_caller_is_not_delivered(void **state)
{
    (void)state;
    struct fixture fixture;
    struct app_memory app_memory;
    ring_fixture_init(&fixture);
    ring_fixture_connect(&fixture);
    app_memory_init(&app_memory, fixture.front.link->region, 4 * KIB);
    end_send(&fixture.front, frame_of(fixture.pool, &app_memory, 0, 100));
    end_send(&fixture.front, frame_new(fixture.pool, false, 0, 0));
    ring_fixture_close(&fixture.front);
    app_memory_finish(&app_memory);
    ring_fixture_run_until_idle(&fixture);
    assert_int_equal(fixture.back.received.bytes, FRAME_HEADERS);
    ring_fixture_finish(&fixture);
}

static void an_end_may_leave_before_its_peer_has_come_up(void **state)
{
    (void)state;
    struct fixture fixture;
    ring_fixture_init(&fixture);
    ring_fixture_open(&fixture, &fixture.back);
    ring_fixture_open(&fixture, &fixture.front);
    while (!fixture.back.link->device->up) {
        end_poll(&fixture.front);
        end_poll(&fixture.back);
    }
    end_send(&fixture.back, frame_new(fixture.pool, false, 0, 0));
    ring_fixture_close(&fixture.back);
    ring_fixture_run_until_idle(&fixture);
    assert_int_equal(fixture.front.received.count, 1);
    end_assert_down(&fixture.front, "closed the link");
    ring_fixture_finish(&fixture);
}

static void a_frontend_that_returns_at_once_is_not_told_busy(void **state)
{
    (void)state;
    struct fixture fixture;
    ring_fixture_init(&fixture);
    ring_fixture_connect(&fixture);
    ring_fixture_close(&fixture.front);
    ring_fixture_open(&fixture, &fixture.front);
    ring_fixture_run_until_idle(&fixture);
    assert_true(fixture.front.link->device->up);
    ring_fixture_finish(&fixture);
}

static void a_call_that_nobody_answered_is_no_news(void **state)
{
    (void)state;
    struct fixture fixture;
    ring_fixture_init(&fixture);
    ring_fixture_connect(&fixture);
    ring_fixture_close(&fixture.back);
    ring_fixture_run_until_idle(&fixture);
    const int leaving = bind_socket(fixture.path, SOCK_SEQPACKET);
    assert_int_equal(listen(leaving, 1), 0);
    ring_fixture_wait(&fixture, 10 * MILLISECOND);
    assert_int_equal(end_device(&fixture.front)->state, XENBUS_INITIALISING);
    close(leaving);
    ring_fixture_run_until_idle(&fixture);
    end_assert_down(&fixture.front, "closed the link");

    ring_fixture_open(&fixture, &fixture.back);
    ring_fixture_wait(&fixture, 101 * MILLISECOND);
    assert_true(fixture.front.link->device->up);
    ring_fixture_finish(&fixture);
}

static void opening_survives_any_failed_allocation(void **state)
{
    (void)state;
    bool opened = false;
    for (uint64_t allowed = 0; !opened; allowed++) {
        struct fixture fixture;
        struct sheaf_error error;
        ring_fixture_init(&fixture);
        fixture.pool_fixture.heap.fail_from = fixture.pool_fixture.heap.allocations + 1 + allowed;
        const int result = ring_link_open(fixture.pool, fixture.back.poller, &fixture.back.ring,
                                          &fixture.back.settings, &fixture.back.link, &error);
        opened = result == 0;
        assert_true(opened || result == -ENOMEM);
        ring_fixture_finish(&fixture);
    }
}

/* Returns whether the memory ran out. */
static bool exchange_with_allocations(uint64_t allowed, bool receive_copy)
{
    struct fixture fixture;
    struct app_memory app_memory;
    ring_fixture_init(&fixture);
    fixture.front.ring.receive_copy = receive_copy;
    ring_fixture_open(&fixture, &fixture.back);
    ring_fixture_open(&fixture, &fixture.front);
    app_memory_init(&app_memory, NULL, 16 * KIB);
    struct packet *forward = frame_of(fixture.pool, &app_memory, 0, 9000);
    struct packet *backward = frame_of(fixture.pool, &app_memory, 0, 9000);

    struct test_heap *heap = &fixture.pool_fixture.heap;
    heap->fail_from = heap->allocations + 1 + allowed;
    ring_fixture_run_until_idle(&fixture);
    end_send(&fixture.front, forward);
    end_send(&fixture.back, backward);
    ring_fixture_run_until_idle(&fixture);
    const bool ran_out = heap->allocations >= heap->fail_from;
    assert_true(fixture.back.received.count + fixture.front.received.count +
                    counters_total_dropped(fixture.counters) >=
                2);

    heap->fail_from = 0;
    ring_fixture_wait(&fixture, 200 * MILLISECOND);
    assert_true(fixture.back.link->device->up && fixture.front.link->device->up);
    app_memory_finish(&app_memory);
    ring_fixture_finish(&fixture);
    return ran_out;
}

static void the_link_recovers_from_any_failed_allocation(void **state)
{
    (void)state;
    for (unsigned receive_copy = 0; receive_copy < 2; receive_copy++) {
        uint64_t allowed = 0;
        while (exchange_with_allocations(allowed, receive_copy))
            allowed++;
        assert_true(allowed > 10);
    }
}

static void the_link_recovers_from_a_lack_of_descriptors(void **state)
{
    (void)state;
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
    for (rlim_t spare = 0; spare < 14; spare++) {
        struct fixture fixture;
        ring_fixture_init(&fixture);
        ring_fixture_open(&fixture, &fixture.back);
        ring_fixture_open(&fixture, &fixture.front);
        const int lowest_free = dup(poller_fd(fixture.back.poller));
        close(lowest_free);
        const struct rlimit tight = {(rlim_t)lowest_free + spare, usual.rlim_max};
        assert_int_equal(setrlimit(RLIMIT_NOFILE, &tight), 0);
        ring_fixture_wait(&fixture, 300 * MILLISECOND);
        assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
        assert_true(spare > 0 || !fixture.back.link->device->up);
        ring_fixture_wait(&fixture, 300 * MILLISECOND);
        assert_true(fixture.back.link->device->up && fixture.front.link->device->up);
        ring_fixture_finish(&fixture);
    }
}

static void a_limit_on_file_size_is_an_error_and_no_signal(void **state)
{
    (void)state;
    struct fixture fixture;
    struct rlimit usual;
    ring_fixture_init(&fixture);
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100 * MIB, usual.rlim_max}), 0);
    assert_open_fails(&fixture, fixture.path, true, -EFBIG, "ulimit");
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    ring_fixture_finish(&fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_paths_name_cause_and_cure),
        cmocka_unit_test(a_stale_socket_is_replaced_and_a_live_one_undisturbed),
        cmocka_unit_test(a_successors_socket_file_is_left_alone),
        cmocka_unit_test(the_frontend_may_start_first),
        cmocka_unit_test(a_second_frontend_waits_its_turn),
        cmocka_unit_test(either_end_restarts_with_frames_still_borrowed),
        cmocka_unit_test(memory_that_went_back_to_its_caller_is_not_delivered),
        cmocka_unit_test(an_end_may_leave_before_its_peer_has_come_up),
        cmocka_unit_test(a_frontend_that_returns_at_once_is_not_told_busy),
        cmocka_unit_test(a_call_that_nobody_answered_is_no_news),
        cmocka_unit_test(opening_survives_any_failed_allocation),
        cmocka_unit_test(the_link_recovers_from_any_failed_allocation),
        cmocka_unit_test(the_link_recovers_from_a_lack_of_descriptors),
        cmocka_unit_test(a_limit_on_file_size_is_an_error_and_no_signal),
    };
    return RUN_WITH_BOTH_KINDS_OF_SLOT(tests);
}
