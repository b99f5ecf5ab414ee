/* Messages and descriptors from a scripted peer, and what our own let it do. */
#include "drivers/netif/scripted_peer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "os/doorbell.h"

#define CONNECTED "sheaf-ring=1\nstate=4\n"

static void call(struct script *script, enum script_part part)
{
    script_init(script, part, 0);
    script_connect(script);
}

static void finish_refused(struct script *script, const char *text, const char *reason)
{
    script_send(script, text);
    end_assert_down(script->end, reason);
    script_finish(script);
}

static void later_versions_and_unknown_keys_are_accepted(void **state)
{
    (void)state;
    struct script script;
    call(&script, PLAY_FRONTEND);
    assert_int_equal(script_received_number(&script, "sheaf-ring"), 1);
    script_send(&script, "sheaf-ring=1\nstate=3\n");
    script_send(&script, "sheaf-ring=1\nstate=77\nfd-future=2\n");
    script_send(&script, "colour=deep blue\n\nno value\nstate=4\nsheaf-ring=9\nmtu=100000\n"
                         "mtu-next=1\n" SCRIPT_FRONTEND_KEYS);
    assert_true(script.end->link->device->up);
    assert_int_equal(script.end->link->device->caps.mtu, LINK_MTU_MAX);
    assert_int_equal(script.end->link->device->caps.offloads, LINK_CHECKSUM_IPV4 | LINK_TSO_IPV4);
    script_send(&script, CONNECTED SCRIPT_FRONTEND_KEYS);
    assert_true(script.end->link->device->up);
    script_finish(&script);
}

static void bad_messages_are_refused_with_their_reason(void **state)
{
    (void)state;
    static const struct {
        enum script_part part;
        const char *text;
        const char *reason;
    } cases[] = {
        {PLAY_FRONTEND, "GET / HTTP/1.1\r\n\r\n", "does not speak"},
        {PLAY_FRONTEND, "sheaf-ring=1\nstate=4", "does not speak"},
        {PLAY_FRONTEND, "sheaf-ring=0\nstate=4\nfd-data=0\n", "does not speak"},
        {PLAY_BACKEND, "sheaf-ring=1\nstate=6\nerror=\033[2J\n", "does not speak"},
        {PLAY_BACKEND, "sheaf-ring=1\nstate=6\nerror=\233\n", "does not speak"},
        {PLAY_BACKEND, "sheaf-ring=1\nstate=6\nerror=100%s full\n", "100%s full"},
        {PLAY_FRONTEND, "sheaf-ring=1\nstate=4294967300\n", "without a state"},
        {PLAY_FRONTEND, CONNECTED "mtu=575\n" SCRIPT_FRONTEND_KEYS, "MTU"},
        {PLAY_FRONTEND, CONNECTED "mtu=-1\n" SCRIPT_FRONTEND_KEYS, "MTU"},
        {PLAY_FRONTEND, CONNECTED "fd-doorbell=4\n" SCRIPT_FRONTEND_KEYS, "doorbell"},
        {PLAY_FRONTEND, CONNECTED "fd-doorbell=1\n" SCRIPT_FRONTEND_KEYS, "doorbell"},
        {PLAY_FRONTEND, CONNECTED "fd-pages=9\n" SCRIPT_FRONTEND_KEYS, "only some"},
        {PLAY_FRONTEND, CONNECTED "fd-pages=2\n" SCRIPT_FRONTEND_KEYS, "cannot be mapped"},
        {PLAY_FRONTEND, CONNECTED "fd-data=0\n" SCRIPT_FRONTEND_KEYS, "sealed"},
        {PLAY_FRONTEND, CONNECTED "fd-doorbell=0\ntx-ring-ref=100\n", "did not grant"},
        {PLAY_FRONTEND, CONNECTED "tx-ring-ref=8\n" SCRIPT_FRONTEND_KEYS, "did not grant"},
        {PLAY_FRONTEND, CONNECTED "rx-ring-ref=512\n" SCRIPT_FRONTEND_KEYS, "did not grant"},
        {PLAY_FRONTEND, CONNECTED "request-rx-copy=0\n" SCRIPT_FRONTEND_KEYS, "request-rx-copy"},
        {PLAY_BACKEND, "sheaf-ring=1\nstate=2\n", "feature-rx-copy"},
        {PLAY_BACKEND, CONNECTED SCRIPT_DESCRIPTORS, "before it had our rings"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct script script;
        call(&script, cases[i].part);
        finish_refused(&script, cases[i].text, cases[i].reason);
    }
}

static void oversized_messages_leak_no_descriptor(void **state)
{
    (void)state;
    struct script script;
    char text[MESSAGE_SIZE + 2];
    snprintf(text, sizeof text, "%*s", MESSAGE_SIZE + 1, "fd-data=0\n");
    call(&script, PLAY_FRONTEND);
    finish_refused(&script, text, "too long");

    call(&script, PLAY_FRONTEND);
    int fds[UNIX_DESCRIPTORS_MAX + 1];
    for (size_t i = 0; i < ARRAY_LENGTH(fds); i++)
        fds[i] = script.own.fds[SCRIPT_DATA];
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof fds)];
    } control = {.header = {.cmsg_len = CMSG_LEN(sizeof fds),
                            .cmsg_level = SOL_SOCKET,
                            .cmsg_type = SCM_RIGHTS}};
    memcpy(control.bytes + CMSG_LEN(0), fds, sizeof fds);
    struct iovec piece = {text, 1};
    const struct msghdr message = {.msg_iov = &piece,
                                   .msg_iovlen = 1,
                                   .msg_control = &control,
                                   .msg_controllen = sizeof control};
    assert_int_equal(sendmsg(script.socket, &message, 0), 1);
    ring_fixture_run_until_idle(&script.fixture);
    end_assert_down(script.end, "cannot read");
    script_finish(&script);
}

static void memory_that_could_fault_is_refused(void **state)
{
    (void)state;
    static const struct {
        off_t size;
        int seals;
        const char *reason;
    } cases[] = {
        {MIB, 0, "sealed against shrinking"},
        {MIB, F_SEAL_GROW | F_SEAL_SEAL, "sealed against shrinking"},
        {0, F_SEAL_SHRINK, "empty"},
        {1025 * MIB, F_SEAL_SHRINK, "larger than"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        for (size_t which = SCRIPT_GRANTS; which <= SCRIPT_PAGES; which++) {
            struct script script;
            call(&script, PLAY_FRONTEND);
            const int fd = memfd_create("loose", MFD_ALLOW_SEALING);
            assert_int_equal(ftruncate(fd, cases[i].size), 0);
            assert_int_equal(fcntl(fd, F_ADD_SEALS, cases[i].seals), 0);
            close(script.own.fds[which]);
            script.own.fds[which] = fd;
            finish_refused(&script, CONNECTED SCRIPT_FRONTEND_KEYS, cases[i].reason);
        }
    }
}

static void our_data_and_grants_are_sealed(void **state)
{
    (void)state;
    static const char *const keys[] = {"fd-data", "fd-grants"};
    struct script script;
    script_start(&script, PLAY_REVERSE_FRONTEND);
    assert_int_equal(script.peer_data.size, 256 * MIB);
    assert_int_equal(script.peer_grants.size, 32 * NETIF_PAGE);
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++) {
        const int fd = message_find_descriptor(&script.heard, keys[i]);
        const int seals = F_SEAL_FUTURE_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
        assert_int_equal(fcntl(fd, F_GET_SEALS) & seals, seals);
        assert_ptr_equal(mmap(NULL, NETIF_PAGE, PROT_WRITE, MAP_SHARED, fd, 0), MAP_FAILED);
        assert_int_equal(pwrite(fd, "x", 1, 0), -1);
    }
    assert_int_equal(ftruncate(message_find_descriptor(&script.heard, "fd-pages"), 0), -1);
    script_finish(&script);
}

static void no_descriptor_survives_exec(void **state)
{
    (void)state;
    bool was_open[256];
    for (int fd = 0; fd < 256; fd++)
        was_open[fd] = fcntl(fd, F_GETFD) >= 0;
    struct fixture fixture;
    ring_fixture_init(&fixture);
    ring_fixture_connect(&fixture);
    for (int fd = 0; fd < 256; fd++)
        assert_true(was_open[fd] || fcntl(fd, F_GETFD) != 0);
    ring_fixture_finish(&fixture);
}

/* With a write to the bell, or a read from the peer's, this would never end. */
static void a_jammed_doorbell_does_not_block_us(void **state)
{
    (void)state;
    struct script script;
    script_init(&script, PLAY_REVERSE_FRONTEND, 0);
    close(script.own.fds[SCRIPT_DOORBELL]);
    script.own.fds[SCRIPT_DOORBELL] = eventfd(1, 0);
    script_connect(&script);
    script_handshake(&script);
    const int bell = message_find_descriptor(&script.heard, "fd-doorbell");
    for (unsigned bit = 64; bit-- > 0;)
        (void)eventfd_write(bell, UINT64_C(1) << bit);
    assert_int_equal(fcntl(bell, F_SETFL, 0), 0);
    end_send(script.end, frame_new(script.fixture.pool, false, 0, 0));
    ring_fixture_run_until_idle(&script.fixture);
    assert_true(RING_HAS_UNCONSUMED_REQUESTS(&script.tx_back));
    script_finish(&script);

    const int emptied = eventfd(0, EFD_SEMAPHORE);
    doorbell_ring(emptied);
    assert_int_equal(errno, EAGAIN);
    close(emptied);
}

static void a_doorbell_must_be_one(void **state)
{
    (void)state;
    for (unsigned kind = 0; kind < 3; kind++) {
        struct script script;
        call(&script, PLAY_FRONTEND);
        int *bell = &script.own.fds[SCRIPT_DOORBELL];
        close(*bell);
        if (kind == 0)
            *bell = epoll_create1(0);
        else
            *bell = kind == 1 ? eventfd(0, 0) : socket(AF_UNIX, SOCK_DGRAM, 0);
        finish_refused(&script, CONNECTED SCRIPT_FRONTEND_KEYS, "doorbell");
    }
}

static void a_stalled_handshake_is_waited_for(void **state)
{
    (void)state;
    for (enum script_part part = PLAY_FRONTEND; part <= PLAY_BACKEND; part++) {
        struct script script;
        call(&script, part);
        ring_fixture_wait(&script.fixture, 10 * SECOND);
        script_send(&script, "sheaf-ring=1\nstate=3\n");
        end_assert_down(script.end, "waiting for");
        ring_fixture_wait(&script.fixture, 60 * SECOND);
        end_assert_down(script.end, "waiting for");
        assert_true(script.end->link->peer_paused);
        script_finish(&script);
    }
}

static void closing_and_starting_over_end_the_connection(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{"sheaf-ring=1\nstate=1\n", "started over"},
                                           {"sheaf-ring=1\nstate=5\n", "closed the link"},
                                           {"sheaf-ring=1\nstate=6\n", "closed the link"}};
    for (size_t i = 0; i < ARRAY_LENGTH(cases) * PLAY_COUNT; i++) {
        struct script script;
        script_start(&script, i % PLAY_COUNT);
        finish_refused(&script, cases[i / PLAY_COUNT][0], cases[i / PLAY_COUNT][1]);
    }
}

static void a_peer_that_has_left_cannot_keep_us_draining(void **state)
{
    (void)state;
    struct script script;
    script_start(&script, PLAY_FRONTEND);
    script_hang_up(&script);
    size_t frames = 0;
    for (; script.end->link->device->up; frames++) {
        script_request(&script, 0, 0, 60, 0);
        RING_PUSH_REQUESTS(&script.tx_front);
        end_poll(script.end);
        ring_fixture_discard(&script.fixture, script.end);
        assert_in_range(frames, 0, RING_SLOTS);
    }
    assert_true(frames >= RING_SLOTS);
    end_assert_down(script.end, "went away");
    script_finish(&script);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(later_versions_and_unknown_keys_are_accepted),
        cmocka_unit_test(bad_messages_are_refused_with_their_reason),
        cmocka_unit_test(oversized_messages_leak_no_descriptor),
        cmocka_unit_test(memory_that_could_fault_is_refused),
        cmocka_unit_test(our_data_and_grants_are_sealed),
        cmocka_unit_test(no_descriptor_survives_exec),
        cmocka_unit_test(a_jammed_doorbell_does_not_block_us),
        cmocka_unit_test(a_doorbell_must_be_one),
        cmocka_unit_test(a_stalled_handshake_is_waited_for),
        cmocka_unit_test(closing_and_starting_over_end_the_connection),
        cmocka_unit_test(a_peer_that_has_left_cannot_keep_us_draining),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
