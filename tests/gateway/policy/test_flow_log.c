/* Tests the flow log's lines, and log files that are full or slow. */
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <unistd.h>

#include "gateway/policy/fixture.h"

/* Checks the next line, but for its time and duration. */
static void expect_line(FILE *file, const char *expected)
{
    char text[2048];
    assert_non_null(fgets(text, sizeof text, file));
    json_t *line = json_loads(text, 0, NULL);
    assert_int_equal(json_string_length(json_object_get(line, "time")), 24);
    assert_true(json_is_real(json_object_get(line, "duration")));
    json_object_del(line, "time");
    json_object_del(line, "duration");
    json_t *values = json_array();
    const char *key;
    json_t *value;
    json_object_foreach(line, key, value) json_array_append(values, value);
    text[json_dumpb(values, text, sizeof text - 1, JSON_COMPACT)] = '\0';
    assert_string_equal(text, expected);
    json_decref(values);
    json_decref(line);
}

static void each_outcome_has_its_line(void **state)
{
    FILE *file = tmpfile();
    struct fixture *fixture = fixture_new(fileno(file));
    (void)state;
    fixture_allow(fixture, "example.org:443");
    fixture_answer(fixture, "example.org", "192.0.2.1");
    static const int errors[] = {0, -EMFILE, -ECONNRESET};
    for (size_t i = 0; i < ARRAY_LENGTH(errors); i++) {
        struct flow flow = fixture_flow(FLOW_TCP, "192.0.2.1", 443);
        assert_int_equal(flow_start_out(&fixture->gateway, &flow, &fixture->target), 0);
        flow.bytes_out = 7;
        flow.bytes_in = UINT64_C(5000000000);
        flow_end(&fixture->gateway, &flow, errors[i]);
    }
    struct flow inbound = fixture_flow(FLOW_UDP, "2001:db8::1", 9);
    inbound.inbound = true;
    flow_start_in(&fixture->gateway, &inbound);
    flow_end(&fixture->gateway, &inbound, 0);
    fixture_try(fixture, FLOW_PING, "192.0.2.2", 0);
    policy_admit_lookup(&fixture->gateway, 1, "a\\034.example", 5);
    fixture_free(fixture);

    rewind(file);
#define FLOW "[\"10.0.2.100\",\"out\",\"tcp\",\"example.org\",\"192.0.2.1\",443,40000,"
    expect_line(file, FLOW "\"allowed\",null,7,5000000000]");
    expect_line(file, FLOW "\"refused\",\"out of descriptors\",7,5000000000]");
    expect_line(file, FLOW "\"allowed\",\"reset\",7,5000000000]");
    expect_line(
        file, "[\"10.0.2.100\",\"in\",\"udp\",null,\"2001:db8::1\",9,40000,\"allowed\",null,0,0]");
    expect_line(file, "[\"10.0.2.100\",\"out\",\"ping\",null,\"192.0.2.2\",null,null,\"refused\","
                      "\"no rule\",0,0]");
    expect_line(file, "[\"10.0.2.101\",\"out\",\"dns\",\"a\\\\034.example\",null,null,5,"
                      "\"refused\",\"no rule\",0,0]");
    assert_int_equal(getc(file), EOF);
    fclose(file);
}

static void a_full_disk_is_reported_once(void **state)
{
    const int fd = open("/dev/full", O_WRONLY);
    struct fixture *fixture = fixture_new(fd);
    (void)state;
    for (unsigned i = 0; i < 6000; i++)
        assert_true(fixture_passes(fixture, "192.0.2.1", 80));
    assert_int_equal(fixture->report_count, 1);
    assert_non_null(strstr(fixture->last_report.text, strerror(ENOSPC)));
    fixture_free(fixture);
    close(fd);
}

static void a_slow_reader_gets_every_line_whole(void **state)
{
    enum {
        FLOWS = 1000
    };
    static char text[FLOWS * 300];
    size_t length = 0;
    int ends[2];
    (void)state;
    assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
    struct fixture *fixture = fixture_new(ends[1]);
    struct sheaf_loop *loop = fixture->gateway.loop;
    for (unsigned i = 0; i < FLOWS; i++)
        assert_true(fixture_passes(fixture, "192.0.2.1", 80));
    for (ssize_t got; (got = read(ends[0], text + length, 5000)) > 0; length += (size_t)got) {
        loop->now = MAX(loop->now, sheaf_now()) + SECOND;
        timer_wheel_run(&loop->timers, loop->now);
    }
    assert_int_equal(fixture->report_count, 0);
    fixture_free(fixture);
    FILE *file = fmemopen(text, length, "r");
    for (unsigned i = 0; i < FLOWS; i++)
        expect_line(
            file,
            "[\"10.0.2.100\",\"out\",\"tcp\",null,\"192.0.2.1\",80,40000,\"allowed\",null,0,0]");
    fclose(file);
    close(ends[0]);
    close(ends[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_outcome_has_its_line),
        cmocka_unit_test(a_full_disk_is_reported_once),
        cmocka_unit_test(a_slow_reader_gets_every_line_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
