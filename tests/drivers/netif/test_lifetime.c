/* Socket files, ends that come and go, and running short of memory or descriptors. */
#include "drivers/netif/rig.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/unix_socket.h"

static void assert_open_fails(struct rig *rig, const char *path, bool listen, int result,
                              const char *cause)
{
    const struct ring_settings ring = {.path = path, .listen = listen};
    struct sheaf_error error;
    struct link_queue *link;
    assert_int_equal(
        ring_link_open(rig->pool, rig->back.poller, &ring, &rig->back.settings, &link, &error),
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
    struct rig rig;
    rig_init(&rig);
    for (unsigned listen = 0; listen < 2; listen++) {
        char path[200];
        snprintf(path, sizeof path, "%s/%0120d", rig.folder, 0);
        assert_open_fails(&rig, path, listen, -ENAMETOOLONG, "too long");
        snprintf(path, sizeof path, "%s/missing/ring", rig.folder);
        assert_open_fails(&rig, path, listen, -ENOENT, "folder");
        assert_open_fails(&rig, "", listen, -EINVAL, "empty");
        assert_open_fails(&rig, rig.folder, listen, -ENOTSOCK, "not a socket");

        close(creat(rig.path, 0600));
        assert_open_fails(&rig, rig.path, listen, -ENOTSOCK, "not a socket");
        assert_int_equal(unlink(rig.path), 0);

        const int other = bind_socket(rig.path, listen ? SOCK_DGRAM : SOCK_STREAM);
        assert_open_fails(&rig, rig.path, listen, listen ? -EADDRINUSE : -EPROTOTYPE,
                          "another pro");
        close(other);
        assert_int_equal(unlink(rig.path), 0);
    }
    rig_finish(&rig);
}

static void a_stale_socket_is_replaced_and_a_live_one_undisturbed(void **state)
{
    (void)state;
    struct rig rig;
    rig_init(&rig);
    close(bind_socket(rig.path, SOCK_SEQPACKET));
    const mode_t mask = umask(0);
    rig_open(&rig, &rig.back);
    umask(mask);
    struct stat status;
    assert_int_equal(stat(rig.path, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);

    assert_open_fails(&rig, rig.path, true, -EADDRINUSE, "in use");
    assert_int_equal(poller_wait(rig.back.poller, 0), 0);
    rig_open(&rig, &rig.front);
    rig_settle(&rig);
    assert_true(rig.front.link->device->up);
    rig_finish(&rig);
}

static void a_successors_socket_file_is_left_alone(void **state)
{
    (void)state;
    struct rig rig;
    rig_init(&rig);
    rig_open(&rig, &rig.back);
    assert_int_equal(unlink(rig.path), 0);
    close(bind_socket(rig.path, SOCK_SEQPACKET));
    rig_close(&rig.back);
    assert_int_equal(unlink(rig.path), 0);
    rig_finish(&rig);
}

static void the_frontend_may_start_first(void **state)
{
    (void)state;
    struct rig rig;
    struct lent lent;
    rig_init(&rig);
    rig_open(&rig, &rig.front);
    lent_init(&lent, rig.front.link->region, 8 * KIB);
    rig_wait(&rig, 30 * SECOND);
    end_assert_down(&rig.front, "waiting for a backend");
    assert_true(link_prepare_sleep(rig.front.link));
    rig_open(&rig, &rig.back);
    rig_wait(&rig, 101 * MILLISECOND);

    end_send(&rig.front, frame_of(rig.pool, &lent, 0, 8000));
    rig_settle(&rig);
    frame_assert_pattern(rig.back.received.head, FRAME_HEADERS, 0);
    assert_int_equal(counters_total_copied(rig.counters), 0);
    rig_close(&rig.front);
    lent_finish(&lent);
    rig_finish(&rig);
}

static void a_second_frontend_waits_its_turn(void **state)
{
    (void)state;
    struct rig rig;
    rig_init(&rig);
    rig_connect(&rig);
    struct link_queue *first = rig.front.link;
    rig_open(&rig, &rig.front);
    const struct region *region = rig.front.link->region;
    rig_wait(&rig, SECOND);
    end_assert_down(&rig.front, "busy with another frontend");
    assert_true(rig.back.link->device->up && first->device->up);

    link_destroy(first);
    rig_wait(&rig, 200 * MILLISECOND);
    assert_true(rig.front.link->device->up);
    assert_ptr_equal(rig.front.link->region, region);
    rig_finish(&rig);
}

static void restart(bool backend_leaves, bool receive_copy)
{
    struct rig rig;
    struct lent parting;
    struct lent staying;
    rig_init(&rig);
    rig.front.ring.receive_copy = receive_copy;
    rig_connect(&rig);
    struct end *leaver = backend_leaves ? &rig.back : &rig.front;
    struct end *stayer = backend_leaves ? &rig.front : &rig.back;
    lent_init(&parting, NULL, 16 * KIB);
    lent_init(&staying, stayer->link->region, 16 * KIB);

    /* Each end holds a loan, and the leaver's last frames have not been looked at. */
    end_send(stayer, frame_of(rig.pool, &staying, 0, 9000));
    rig_settle(&rig);
    for (size_t i = 0; i < 100; i++)
        end_send(leaver, frame_of(rig.pool, &parting, i, 1));
    rig_close(leaver);
    lent_finish(&parting);
    assert_true(poller_wait(stayer->poller, 0) > 0);
    assert_false(link_prepare_sleep(stayer->link));
    rig_settle(&rig);
    end_assert_down(stayer, "closed the link");
    assert_int_equal(stayer->received.count, 100);
    assert_int_equal(stayer->link->rx_budget.borrowed, 0);
    assert_int_equal(staying.store.references, 1);

    /* Also where it was shown to nobody, since it holds the leaver's bytes. */
    assert_ptr_not_equal(stayer->link->region, staying.region);

    rig_open(&rig, leaver);
    rig_wait(&rig, 100 * MILLISECOND);
    assert_true(leaver->link->device->up && stayer->link->device->up);
    frame_assert_pattern(leaver->received.head, FRAME_HEADERS, 0);
    frame_assert_pattern(stayer->received.tail, FRAME_HEADERS, 99);
    const size_t mappings = rig_mappings();
    rig_discard(&rig, leaver);
    rig_discard(&rig, stayer);
    assert_true(rig_mappings() < mappings);

    const uint64_t copied = counters_total_copied(rig.counters);
    end_send(stayer, frame_of(rig.pool, &staying, 7, 9000));
    rig_settle(&rig);
    frame_assert_pattern(leaver->received.head, FRAME_HEADERS, 7);
    assert_int_equal(counters_total_copied(rig.counters) - copied, 9000);
    lent_finish(&staying);
    rig_finish(&rig);
}

static void either_end_restarts_with_loans_outstanding(void **state)
{
    (void)state;
    for (unsigned variant = 0; variant < 4; variant++)
        restart(variant & 1, variant & 2);
}

static void memory_that_went_back_to_its_caller_is_not_delivered(void **state)
{
    (void)state;
    struct rig rig;
    struct lent lent;
    rig_init(&rig);
    rig_connect(&rig);
    lent_init(&lent, rig.front.link->region, 4 * KIB);
    end_send(&rig.front, frame_of(rig.pool, &lent, 0, 100));
    end_send(&rig.front, frame_new(rig.pool, false, 0, 0));
    rig_close(&rig.front);
    lent_finish(&lent);
    rig_settle(&rig);
    assert_int_equal(rig.back.received.bytes, FRAME_HEADERS);
    rig_finish(&rig);
}

static void an_end_may_leave_before_its_peer_has_come_up(void **state)
{
    (void)state;
    struct rig rig;
    rig_init(&rig);
    rig_open(&rig, &rig.back);
    rig_open(&rig, &rig.front);
    while (!rig.back.link->device->up) {
        end_turn(&rig.front);
        end_turn(&rig.back);
    }
    end_send(&rig.back, frame_new(rig.pool, false, 0, 0));
    rig_close(&rig.back);
    rig_settle(&rig);
    assert_int_equal(rig.front.received.count, 1);
    end_assert_down(&rig.front, "closed the link");
    rig_finish(&rig);
}

static void a_frontend_that_returns_at_once_is_not_told_busy(void **state)
{
    (void)state;
    struct rig rig;
    rig_init(&rig);
    rig_connect(&rig);
    rig_close(&rig.front);
    rig_open(&rig, &rig.front);
    rig_settle(&rig);
    assert_true(rig.front.link->device->up);
    rig_finish(&rig);
}

static void a_call_that_nobody_answered_is_no_news(void **state)
{
    (void)state;
    struct rig rig;
    rig_init(&rig);
    rig_connect(&rig);
    rig_close(&rig.back);
    rig_settle(&rig);
    const int leaving = bind_socket(rig.path, SOCK_SEQPACKET);
    assert_int_equal(listen(leaving, 1), 0);
    rig_wait(&rig, 10 * MILLISECOND);
    assert_int_equal(end_device(&rig.front)->state, XENBUS_INITIALISING);
    close(leaving);
    rig_settle(&rig);
    end_assert_down(&rig.front, "closed the link");

    rig_open(&rig, &rig.back);
    rig_wait(&rig, 101 * MILLISECOND);
    assert_true(rig.front.link->device->up);
    rig_finish(&rig);
}

static void opening_survives_any_failed_allocation(void **state)
{
    (void)state;
    bool opened = false;
    for (uint64_t allowed = 0; !opened; allowed++) {
        struct rig rig;
        struct sheaf_error error;
        rig_init(&rig);
        rig.pool_fixture.heap.fail_from = rig.pool_fixture.heap.allocations + 1 + allowed;
        const int result = ring_link_open(rig.pool, rig.back.poller, &rig.back.ring,
                                          &rig.back.settings, &rig.back.link, &error);
        opened = result == 0;
        assert_true(opened || result == -ENOMEM);
        rig_finish(&rig);
    }
}

/* Returns whether the memory ran out. */
static bool exchange_with_allocations(uint64_t allowed, bool receive_copy)
{
    struct rig rig;
    struct lent lent;
    rig_init(&rig);
    rig.front.ring.receive_copy = receive_copy;
    rig_open(&rig, &rig.back);
    rig_open(&rig, &rig.front);
    lent_init(&lent, NULL, 16 * KIB);
    struct packet *forward = frame_of(rig.pool, &lent, 0, 9000);
    struct packet *backward = frame_of(rig.pool, &lent, 0, 9000);

    struct test_heap *heap = &rig.pool_fixture.heap;
    heap->fail_from = heap->allocations + 1 + allowed;
    rig_settle(&rig);
    end_send(&rig.front, forward);
    end_send(&rig.back, backward);
    rig_settle(&rig);
    const bool ran_out = heap->allocations >= heap->fail_from;
    assert_true(rig.back.received.count + rig.front.received.count +
                    counters_total_dropped(rig.counters) >=
                2);

    heap->fail_from = 0;
    rig_wait(&rig, 200 * MILLISECOND);
    assert_true(rig.back.link->device->up && rig.front.link->device->up);
    lent_finish(&lent);
    rig_finish(&rig);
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
        struct rig rig;
        rig_init(&rig);
        rig_open(&rig, &rig.back);
        rig_open(&rig, &rig.front);
        const int lowest_free = dup(poller_fd(rig.back.poller));
        close(lowest_free);
        const struct rlimit tight = {(rlim_t)lowest_free + spare, usual.rlim_max};
        assert_int_equal(setrlimit(RLIMIT_NOFILE, &tight), 0);
        rig_wait(&rig, 300 * MILLISECOND);
        assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
        assert_true(spare > 0 || !rig.back.link->device->up);
        rig_wait(&rig, 300 * MILLISECOND);
        assert_true(rig.back.link->device->up && rig.front.link->device->up);
        rig_finish(&rig);
    }
}

static void a_limit_on_file_size_is_an_error_and_no_signal(void **state)
{
    (void)state;
    struct rig rig;
    struct rlimit usual;
    rig_init(&rig);
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100 * MIB, usual.rlim_max}), 0);
    assert_open_fails(&rig, rig.path, true, -EFBIG, "ulimit");
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    rig_finish(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_paths_name_cause_and_cure),
        cmocka_unit_test(a_stale_socket_is_replaced_and_a_live_one_undisturbed),
        cmocka_unit_test(a_successors_socket_file_is_left_alone),
        cmocka_unit_test(the_frontend_may_start_first),
        cmocka_unit_test(a_second_frontend_waits_its_turn),
        cmocka_unit_test(either_end_restarts_with_loans_outstanding),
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
