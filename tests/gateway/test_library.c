/*
 * Runs two gateways in one process and one loop, through gateway/gateway.h alone. Each has a guest
 * on a ring, and the two guests have the same address. The host is a new network namespace.
 */
#include <errno.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/util.h"
#include "gateway/gateway.h"
#include "support/check.h"

#define TIMEOUT (20 * SECOND)

/* A gateway, its guest, and the one port of the host's loopback that its rules open. */
struct instance {
    struct rules *rules;
    struct gateway *gateway;
    struct sheaf_stack *guest;
    int listener;
    uint16_t port;
    size_t report_count;
    struct sheaf_error last_report;
};

static struct sheaf_loop *loop;
static struct instance instances[2];
static char folder[] = "/tmp/sheaf-test-XXXXXX";

#define RUN_UNTIL(condition)                                             \
    for (const uint64_t deadline = sheaf_now() + TIMEOUT; !(condition);) \
    run_once(deadline)

static void run_once(uint64_t deadline)
{
    assert_true(sheaf_now() < deadline);
    assert_true(sheaf_loop_run(loop, sheaf_now() + MILLISECOND) >= 0);
}

static void report(void *context, const char *line)
{
    struct instance *instance = context;
    instance->report_count++;
    snprintf(instance->last_report.text, sizeof instance->last_report.text, "%s", line);
}

static int listen_on_loopback(uint16_t port)
{
    const struct sockaddr_in name = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    const int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    assert_int_equal(bind(fd, (const struct sockaddr *)&name, sizeof name), 0);
    assert_int_equal(listen(fd, 1), 0);
    return fd;
}

static void start_instance(struct instance *instance, uint16_t port)
{
    struct sheaf_error error;
    struct spec spec;
    struct sheaf_link *link;
    char text[128];
    *instance =
        (struct instance){.rules = rules_new(), .listener = listen_on_loopback(port), .port = port};
    snprintf(text, sizeof text, "%u", port);
    assert_int_equal(rules_open_host_port(instance->rules, text, &error), 0);
    const struct gateway_settings settings = {.network = network_default(),
                                              .guest_limit = 1,
                                              .rules = instance->rules,
                                              .log_fd = -1,
                                              .callbacks.report = report,
                                              .context = instance};
    assert_int_equal(gateway_new(loop, &settings, &instance->gateway, &error), 0);
    snprintf(text, sizeof text, "ring:%s/%u,listen", folder, port);
    assert_int_equal(spec_parse(text, &spec, &error), 0);
    assert_int_equal(gateway_add_link(instance->gateway, &spec, 0, &error), 0);

    snprintf(text, sizeof text, "ring:%s/%u,addr=10.0.2.100/24", folder, port);
    assert_int_equal(sheaf_loop_new_stack(loop, NULL, &instance->guest), 0);
    assert_int_equal(sheaf_link_open(instance->guest, text, &link, &error), 0);
    RUN_UNTIL(sheaf_link_is_up(link));
    assert_non_null(gateway_guest_link(instance->gateway, 0));
}

static int set_up(void **state)
{
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    (void)state;
    assert_int_equal(unshare(CLONE_NEWNET), 0);
    const int fd = socket(AF_INET, SOCK_DGRAM, 0);
    assert_int_equal(ioctl(fd, SIOCSIFFLAGS, &loopback), 0);
    close(fd);
    assert_int_equal(sheaf_loop_new(&loop), 0);
    start_instance(&instances[0], 5000);
    start_instance(&instances[1], 5001);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(instances); i++) {
        gateway_free(instances[i].gateway);
        rules_free(instances[i].rules);
        close(instances[i].listener);
    }
    /* A gateway that is freed must have left no timer, watch or deferred work in the loop. */
    assert_true(sheaf_loop_run(loop, sheaf_now() + 10 * MILLISECOND) >= 0);
    sheaf_loop_free(loop);
    return 0;
}

static struct sheaf_socket *connect_to_host(const struct instance *instance, uint16_t port)
{
    struct sheaf_socket *socket;
    struct sheaf_endpoint host = {.port = port};
    assert_int_equal(sheaf_address_parse("10.0.2.2", &host.address), 0);
    assert_int_equal(sheaf_socket_new(instance->guest, SHEAF_TCP, &socket), 0);
    assert_int_equal(sheaf_connect(socket, &host), 0);
    return socket;
}

struct connection {
    struct sheaf_socket *guest;
    int host;
};

static struct connection open_connection(const struct instance *instance)
{
    struct connection connection = {.guest = connect_to_host(instance, instance->port)};
    RUN_UNTIL((connection.host = accept4(instance->listener, NULL, NULL, SOCK_NONBLOCK)) >= 0);
    return connection;
}

static void exchange(const struct connection *connection, char byte)
{
    char got = 0;
    RUN_UNTIL(sheaf_send(connection->guest, &byte, 1) == 1);
    RUN_UNTIL(read(connection->host, &got, 1) == 1);
    assert_int_equal(got, byte);
    assert_int_equal(write(connection->host, &(char){(char)(byte + 1)}, 1), 1);
    RUN_UNTIL(sheaf_recv(connection->guest, &got, 1) == 1);
    assert_int_equal(got, byte + 1);
}

static void expect_refusal(const struct instance *instance, uint16_t port)
{
    struct sheaf_socket *socket = connect_to_host(instance, port);
    int error;
    RUN_UNTIL((error = sheaf_socket_error(socket)) != 0);
    assert_int_equal(error, -ECONNREFUSED);
    sheaf_close(socket);
}

static void each_gateway_has_its_own_rules_and_messages(void **state)
{
    (void)state;
    expect_refusal(&instances[0], instances[1].port);
    assert_int_equal(instances[0].report_count, 1);
    assert_int_equal(instances[1].report_count, 0);
    assert_non_null(strstr(instances[0].last_report.text, "--host-port 5001"));
    /* A hint is shown once by each gateway, and not once in the process. */
    for (size_t i = 0; i < 4; i++)
        expect_refusal(&instances[i % 2], 6000);
    assert_int_equal(instances[0].report_count, 2);
    assert_int_equal(instances[1].report_count, 1);
    assert_string_equal(instances[0].last_report.text, instances[1].last_report.text);
}

static void one_gateway_goes_on_after_the_other_is_freed(void **state)
{
    (void)state;
    const struct connection first = open_connection(&instances[0]);
    const struct connection second = open_connection(&instances[1]);
    exchange(&first, 'a');
    exchange(&second, 'm');
    assert_true(gateway_free(instances[0].gateway));
    instances[0].gateway = NULL;
    RUN_UNTIL(read(first.host, &(char){0}, 1) < 0 && errno == ECONNRESET);
    exchange(&second, 'x');
    close(first.host);
    close(second.host);
}

static void bad_arguments_are_explained(void **state)
{
    struct gateway *gateway;
    struct sheaf_error error;
    struct spec spec;
    (void)state;
    assert_int_equal(gateway_new(loop, &(struct gateway_settings){0}, &gateway, &error), -EINVAL);
    assert_non_null(strstr(error.text, "1 to 128 guests"));
    assert_int_equal(spec_parse("tap:unused", &spec, &error), 0);
    for (unsigned number = 0; number < 2; number++) {
        assert_int_equal(gateway_add_link(instances[0].gateway, &spec, number, &error), -EINVAL);
        assert_non_null(strstr(error.text, "has a link already, or is past the limit"));
    }
}

static void needs_a_namespace(void **state)
{
    print_message("needs a network namespace: %s\n", strerror(*(int *)*state));
    skip();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(each_gateway_has_its_own_rules_and_messages, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(one_gateway_goes_on_after_the_other_is_freed, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(bad_arguments_are_explained, set_up, tear_down),
    };
    if (unshare(CLONE_NEWNET) && unshare(CLONE_NEWUSER | CLONE_NEWNET)) {
        int error = errno;
        const struct CMUnitTest skipped[] = {cmocka_unit_test_prestate(needs_a_namespace, &error)};
        return cmocka_run_group_tests(skipped, NULL, NULL);
    }
    if (!mkdtemp(folder))
        return 1;
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return rmdir(folder) < 0 || failures;
}
