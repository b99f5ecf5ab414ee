/* Attaching to devices, and what becomes of a link when its device changes. */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "drivers/tap/kernel_peer.h"
#include "support/check.h"

static struct sheaf_error refusal(struct kernel *kernel, const char *name, bool bare_ip, int result,
                                  const char *words)
{
    struct link_queue *link;
    struct sheaf_error error;
    assert_int_equal(tap_link_open(&kernel->pool_fixture.pool, kernel->poller,
                                   &(struct tap_settings){.name = name, .bare_ip = bare_ip},
                                   &all_offloads, &link, &error),
                     result);
    if (!strstr(error.text, words))
        fail_msg("wanted '%s' in: %s", words, error.text);
    return error;
}

static void apply_cure(const struct sheaf_error *error)
{
    const char *command = strstr(error->text, "with: ");
    assert_non_null(command);
    kernel_shell("%s", command + strlen("with: "));
}

static void a_missing_device_is_not_created_and_the_cure_works(void **state)
{
    (void)state;
    for (int bare_ip = 0; bare_ip < 2; bare_ip++) {
        struct kernel kernel;
        kernel_start(&kernel);
        const struct sheaf_error error =
            refusal(&kernel, "dev0", bare_ip, -ENODEV, "no device dev0");
        assert_int_equal(if_nametoindex("dev0"), 0);
        apply_cure(&error);
        const struct link_queue *link = kernel_open(&kernel, 0, bare_ip, &all_offloads)->link;
        assert_true(link->device->up);
        assert_int_equal(link->device->bare_ip, bare_ip);
        kernel_finish(&kernel);
    }
}

static void wrong_names_kinds_and_busy_devices_are_told_apart(void **state)
{
    struct kernel kernel;
    (void)state;
    kernel_start(&kernel);
    kernel_shell("ip tuntap add dev0 mode tap; ip tuntap add dev1 mode tun");
    refusal(&kernel, "dev%d", false, -ENODEV, "no device can be named");
    refusal(&kernel, "dev0:1", false, -ENODEV, "no device can be named");
    refusal(&kernel, "sixteen-letters-", false, -ENODEV, "1 to 15");
    refusal(&kernel, "dev0", true, -EMEDIUMTYPE, "write tap:dev0");
    refusal(&kernel, "dev1", false, -EMEDIUMTYPE, "write tun:dev1");
    refusal(&kernel, "lo", false, -EMEDIUMTYPE, "lo is not a tap device");
    kernel_open(&kernel, 0, false, &all_offloads);
    refusal(&kernel, "dev0", false, -EBUSY, "dev0 is in use");
    kernel_finish(&kernel);
}

static void unusable_devices_come_with_cures_that_work(void **state)
{
    struct kernel kernel;
    (void)state;
    kernel_start(&kernel);
    kernel_shell("ip tuntap add dev0 mode tap multi_queue;"
                 "ip tuntap add dev1 mode tap; ip link set dev1 mtu 500");
    struct sheaf_error error = refusal(&kernel, "dev0", false, -EMEDIUMTYPE, "several queues");
    apply_cure(&error);
    kernel_open(&kernel, 0, false, &all_offloads);
    error = refusal(&kernel, "dev1", false, -ERANGE, "below 576");
    apply_cure(&error);
    kernel_open(&kernel, 1, false, &all_offloads);
    kernel_finish(&kernel);
}

static void set_net_admin(bool wanted)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    assert_int_equal(syscall(SYS_capget, &header, sets), 0);
    sets[0].effective = sets[0].permitted & ~(wanted ? 0 : CAP_TO_MASK(CAP_NET_ADMIN));
    assert_int_equal(syscall(SYS_capset, &header, sets), 0);
}

static void a_device_of_another_user_is_refused_and_our_own_is_not(void **state)
{
    struct kernel kernel;
    (void)state;
    kernel_start(&kernel);
    if (setresuid(-1, 1, -1) || setresuid(-1, 0, -1)) {
        kernel_finish(&kernel);
        print_message("needs a second user, which only root has\n");
        skip();
    }
    kernel_shell("ip tuntap add dev0 mode tap user 1");
    set_net_admin(false);
    const struct sheaf_error error = refusal(&kernel, "dev0", false, -EPERM, "another user");
    apply_cure(&error);
    kernel_open(&kernel, 0, false, &all_offloads);
    set_net_admin(true);
    kernel_finish(&kernel);
}

static void a_missing_clone_device_is_explained(void **state)
{
    struct kernel kernel;
    (void)state;
    kernel_start(&kernel);
    kernel_shell("ip tuntap add dev0 mode tap");
    assert_int_equal(unshare(CLONE_NEWNS), 0);
    assert_int_equal(mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
    assert_int_equal(mount("none", "/dev/net", "tmpfs", 0, NULL), 0);
    refusal(&kernel, "dev0", false, -ENOENT, "modprobe tun");
    assert_int_equal(umount("/dev/net"), 0);
    kernel_finish(&kernel);
}

static void the_mtu_is_the_devices_unless_given_and_the_mac_is_ours(void **state)
{
    static const struct mac_address kernel_side = {{2, 0, 0, 0, 0, 1}};
    struct kernel kernel;
    struct link_settings settings = all_offloads;
    (void)state;
    kernel_start(&kernel);
    kernel_shell("ip tuntap add dev0 mode tap; ip link set dev0 mtu 9000 address 02:00:00:00:00:01;"
                 "ip tuntap add dev1 mode tun; ip link set dev1 mtu 65535");
    const struct link_queue *link = kernel_open(&kernel, 0, false, &settings)->link;
    assert_int_equal(link->device->caps.mtu, 9000);
    assert_memory_not_equal(&link->device->mac, &kernel_side, sizeof kernel_side);
    assert_int_equal(kernel_open(&kernel, 1, true, &settings)->link->device->caps.mtu,
                     LINK_MTU_MAX);

    link_destroy(kernel.ends[0].link);
    settings.mtu = 1400;
    assert_int_equal(kernel_open(&kernel, 0, false, &settings)->link->device->caps.mtu, 1400);
    kernel_finish(&kernel);
}

static void send_blank_frame(struct link_queue *link)
{
    static const uint8_t frame[60];
    struct packet *packet = packet_new(link->pool);
    assert_non_null(packet);
    chain_write(link->pool, &packet->chain, NULL, COPY_SEND, frame, sizeof frame);
    link_send(link, packet);
    link_flush(link);
}

static void a_device_that_is_down_drops_frames_and_recovers(void **state)
{
    struct kernel kernel;
    (void)state;
    kernel_start(&kernel);
    const struct counters *counters = &kernel.pool_fixture.runtime.counters;
    kernel_shell("ip tuntap add dev0 mode tap");
    struct link_queue *link = kernel_open(&kernel, 0, false, &all_offloads)->link;
    send_blank_frame(link);
    assert_int_equal(counters->dropped[DROP_LINK_DOWN], 1);
    assert_int_equal(poller_wait(kernel.poller, 0), 0);
    kernel_shell("ip link set dev0 up");
    send_blank_frame(link);
    assert_int_equal(counters_total_dropped(counters), 1);
    kernel_finish(&kernel);
}

static void a_deleted_device_takes_the_link_down_and_falls_silent(void **state)
{
    (void)state;
    for (int sends_first = 0; sends_first < 2; sends_first++) {
        struct kernel kernel;
        kernel_start(&kernel);
        kernel_shell("ip tuntap add dev0 mode tap");
        struct end *end = kernel_open(&kernel, 0, false, &all_offloads);
        kernel_shell("ip link del dev0");
        if (sends_first)
            send_blank_frame(end->link);
        assert_int_equal(end->changes, 0);
        kernel_poll(&kernel, end);
        assert_false(end->link->device->up);
        assert_int_equal(end->changes, 1);
        assert_non_null(strstr(end->link->device->down_reason, "dev0 was deleted"));
        assert_true(link_prepare_sleep(end->link));
        assert_int_equal(poller_wait(kernel.poller, 0), 0);
        assert_int_equal(link_poll(end->link, 64), 0);
        kernel_finish(&kernel);
    }
}

static void opening_without_memory_frees_the_device(void **state)
{
    struct kernel kernel;
    (void)state;
    kernel_start(&kernel);
    kernel_shell("ip tuntap add dev0 mode tap");
    kernel.pool_fixture.heap.fail_from = 1;
    refusal(&kernel, "dev0", false, -ENOMEM, "no memory");
    kernel.pool_fixture.heap.fail_from = 0;
    kernel_open(&kernel, 0, false, &all_offloads);
    kernel_finish(&kernel);
}

static int attach_by_hand(int flags)
{
    struct ifreq request = {.ifr_name = "dev0", .ifr_flags = (short)flags};
    const int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    assert_int_equal(ioctl(fd, TUNSETIFF, &request), 0);
    return fd;
}

static int adopt(struct kernel *kernel, struct tap_handover handover, struct sheaf_error *error)
{
    struct link_settings settings = all_offloads;
    settings.mtu = 9000;
    return tap_link_open(&kernel->pool_fixture.pool, kernel->poller,
                         &(struct tap_settings){.name = "dev0", .handover = &handover}, &settings,
                         &kernel->ends[0].link, error);
}

static void a_descriptor_from_another_namespace_needs_no_privilege(void **state)
{
    struct kernel kernel;
    struct sheaf_error error;
    (void)state;
    kernel_start(&kernel);
    const int fd = attach_by_hand(IFF_TAP | IFF_NO_PI | IFF_VNET_HDR);
    kernel_shell("ip link set dev0 up");
    assert_int_equal(unshare(CLONE_NEWNET), 0);
    set_net_admin(false);
    for (uint32_t length = 0; length <= 77; length += 77) {
        assert_int_equal(adopt(&kernel, (struct tap_handover){fd, length}, &error), 0);
        struct link_queue *link = kernel.ends[0].link;
        assert_int_equal(link->device->caps.mtu, 9000);
        assert_int_equal(link->device->inbound_frames, length ? length : 1000);
        send_blank_frame(link);
        assert_int_equal(counters_total_dropped(&kernel.pool_fixture.runtime.counters), 0);
        link_destroy(link);
        kernel.ends[0].link = NULL;
    }
    set_net_admin(true);
    assert_true(fcntl(fd, F_GETFL) & O_NONBLOCK);
    assert_int_equal(close(fd), 0);
    kernel_finish(&kernel);
}

static void a_descriptor_of_the_wrong_sort_is_refused(void **state)
{
    static const struct {
        int flags;
        const char *words;
    } cases[] = {
        {IFF_TUN | IFF_NO_PI | IFF_VNET_HDR, "write tun:dev0"},
        {IFF_TAP | IFF_NO_PI, "wrong flags"},
        {IFF_TAP | IFF_VNET_HDR, "wrong flags"},
        {IFF_TAP | IFF_NO_PI | IFF_VNET_HDR | IFF_MULTI_QUEUE, "wrong flags"},
        {0, "not a TAP or TUN device"},
    };
    struct kernel kernel;
    struct sheaf_error error;
    (void)state;
    kernel_start(&kernel);
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        const int fd =
            cases[i].flags ? attach_by_hand(cases[i].flags) : open("/dev/null", O_RDWR | O_CLOEXEC);
        assert_int_equal(adopt(&kernel, (struct tap_handover){fd, 0}, &error), -EMEDIUMTYPE);
        assert_non_null(strstr(error.text, cases[i].words));
        close(fd);
        assert_int_equal(adopt(&kernel, (struct tap_handover){fd, 0}, &error), -EBADF);
    }
    kernel_finish(&kernel);
}

static void the_queue_length_is_the_devices(void **state)
{
    struct kernel kernel;
    (void)state;
    kernel_start(&kernel);
    kernel_shell("ip tuntap add dev0 mode tap; ip link set dev0 txqueuelen 123");
    assert_int_equal(kernel_open(&kernel, 0, false, &all_offloads)->link->device->inbound_frames,
                     123);
    kernel_finish(&kernel);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_missing_device_is_not_created_and_the_cure_works),
        cmocka_unit_test(wrong_names_kinds_and_busy_devices_are_told_apart),
        cmocka_unit_test(unusable_devices_come_with_cures_that_work),
        cmocka_unit_test(a_device_of_another_user_is_refused_and_our_own_is_not),
        cmocka_unit_test(a_missing_clone_device_is_explained),
        cmocka_unit_test(the_mtu_is_the_devices_unless_given_and_the_mac_is_ours),
        cmocka_unit_test(a_device_that_is_down_drops_frames_and_recovers),
        cmocka_unit_test(a_deleted_device_takes_the_link_down_and_falls_silent),
        cmocka_unit_test(opening_without_memory_frees_the_device),
        cmocka_unit_test(a_descriptor_from_another_namespace_needs_no_privilege),
        cmocka_unit_test(a_descriptor_of_the_wrong_sort_is_refused),
        cmocka_unit_test(the_queue_length_is_the_devices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
