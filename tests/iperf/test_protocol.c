/* iperf3's control stream: framing, parameters and results. */
#include <string.h>

#include "iperf/results.h"
#include "support/check.h"

static struct sheaf_error error;
static struct message message;

static ptrdiff_t parse(const char *bytes, size_t length)
{
    error = (struct sheaf_error){0};
    return protocol_parse((const uint8_t *)bytes, length, &message, &error);
}

static json_t *load(const char *text)
{
    error = (struct sheaf_error){0};
    json_t *json = json_loads(text, JSON_DECODE_INT_AS_REAL, NULL);
    assert_non_null(json);
    return json;
}

static void a_message_waits_until_it_is_whole(void **state)
{
    (void)state;
    static const char json[] = "\0\0\0\x1a{\"a\":18446744073709551615}\x04";
    for (size_t length = 0; length < 30; length++)
        assert_int_equal(parse(json, length), 0);
    assert_int_equal(parse(json, 31), 30);
    assert_int_equal(json_object_size(message.json), 1);
    json_decref(message.json);
    assert_int_equal(parse(json + 30, 1), 1);
    assert_int_equal(message.state, STATE_TEST_END);

    static const char refusal[] = "\xfe\0\0\0\x0d\0\0\0\x02";
    assert_int_equal(parse(refusal, 8), 0);
    assert_int_equal(parse(refusal, 9), 9);
    assert_int_equal(message.refusal, REFUSAL_UNSUPPORTED);
    assert_int_equal(message.server_errno, 2);
}

static void bad_json_is_refused_and_long_json_before_it_comes(void **state)
{
    (void)state;
    assert_int_equal(parse("\0\1\0\0", 4), 0);
    assert_int_equal(parse("\0\1\0\1", 4), -1);
    assert_non_null(strstr(error.text, "limit"));
    assert_int_equal(parse("\0\0\0\0", 4), -1);
    assert_int_equal(parse("\0\0\0\2[]", 6), -1);
    assert_int_equal(parse("\0\0\0\2{x", 6), -1);
}

static void a_cookie_is_printable_and_ends(void **state)
{
    (void)state;
    char cookie[COOKIE_SIZE];
    memset(cookie, 0xff, sizeof cookie);
    protocol_make_cookie(cookie);
    assert_true(protocol_is_cookie(cookie));
    assert_int_equal(strlen(cookie), 36);
    cookie[36] = 'a';
    assert_false(protocol_is_cookie(cookie));
    cookie[36] = '\0';
    cookie[5] = '\033';
    assert_false(protocol_is_cookie(cookie));
}

static void settings_survive_the_wire_and_leave_false_flags_out(void **state)
{
    (void)state;
    const struct settings sent = {.bytes = UINT64_C(5) << 40,
                                  .block = 1000,
                                  .streams = 7,
                                  .rate = 12345,
                                  .congestion = SHEAF_BBR,
                                  .congestion_chosen = true,
                                  .verify = true};
    json_t *json = settings_encode(&sent);
    assert_null(json_object_get(json, "reverse"));
    assert_null(json_object_get(json, "udp"));
    struct settings got;
    assert_int_equal(settings_decode(json, &got, &error), REFUSAL_NONE);
    json_decref(json);
    assert_true(got.bytes == sent.bytes && got.block == 1000 && got.streams == 7);
    assert_true(got.rate == 12345 && got.congestion == SHEAF_BBR && got.verify && !got.reverse);
}

static void parameters_get_the_right_refusal(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        enum refusal refusal;
    } cases[] = {
        {"{}", REFUSAL_NONE},
        {"{\"bidirectional\":false,\"news\":1}", REFUSAL_NONE},
        {"{\"bidirectional\":true}", REFUSAL_UNSUPPORTED},
        {"{\"congestion\":\"reno\",\"TOS\":4}", REFUSAL_NONE},
        {"{\"congestion\":\"reno\",\"reverse\":true}", REFUSAL_UNSUPPORTED},
        {"{\"TOS\":4,\"reverse\":true}", REFUSAL_UNSUPPORTED},
        {"{\"parallel\":0}", REFUSAL_STREAMS},
        {"{\"parallel\":129}", REFUSAL_STREAMS},
        {"{\"parallel\":\"1\"}", REFUSAL_STREAMS},
        {"{\"len\":1048577}", REFUSAL_BLOCK},
        {"{\"udp\":true,\"len\":15}", REFUSAL_DATAGRAM},
        {"{\"time\":-1}", REFUSAL_DURATION},
        {"{\"num\":1e300}", REFUSAL_PARAMETERS},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        json_t *json = load(cases[i].text);
        struct settings settings;
        assert_int_equal(settings_decode(json, &settings, &error), cases[i].refusal);
        assert_int_equal(error_is_set(&error), cases[i].refusal != REFUSAL_NONE);
        json_decref(json);
    }
}

static void a_rate_allows_whole_bursts(void **state)
{
    (void)state;
    struct settings settings = {.block = 1000, .rate = 8000};
    assert_int_equal(settings_allowance(&settings, 0), 1000);
    assert_int_equal(settings_allowance(&settings, SECOND - 1), 1000);
    assert_int_equal(settings_allowance(&settings, settings_time_for(&settings, 1000)), 2000);
    settings.burst = 5;
    assert_int_equal(settings_allowance(&settings, 4 * SECOND), 5000);
    assert_int_equal(settings_allowance(&settings, 5 * SECOND), 10000);
}

static void the_largest_results_fit_and_survive_the_wire(void **state)
{
    (void)state;
    static struct results sent = {.count = STREAMS_MAX, .seconds = 2.5, .has_retransmits = true};
    static struct results got;
    const int64_t large = INT64_C(1) << 51;
    for (size_t i = 0; i < STREAMS_MAX; i++) {
        sent.streams[i] = (struct counts){large + (int64_t)i, large, large, large, 0, 1.0 / 3};
        sent.omitted[i] = (struct counts){.packets = large, .lost = large};
    }
    json_t *json = results_encode(&sent, true);
    assert_true(json_dumpb(json, NULL, 0, JSON_COMPACT) <= JSON_MAX);
    assert_true(results_decode(json, &sent, &got, &error));
    json_decref(json);
    assert_memory_equal(got.streams, sent.streams, sizeof sent.streams);
    assert_true(got.seconds == 2.5);
}

static void results_must_name_each_stream_once(void **state)
{
    (void)state;
    static const struct results own = {.count = 2};
    static struct results got;
    static const char *const wrong[] = {
        "{}",
        "{\"streams\":[{\"id\":1,\"bytes\":1}]}",
        "{\"streams\":[{\"id\":1,\"bytes\":1},{\"id\":1,\"bytes\":1}]}",
        "{\"streams\":[{\"id\":2,\"bytes\":1},{\"id\":3,\"bytes\":1}]}",
        "{\"streams\":[{\"id\":1,\"bytes\":1},{\"id\":4,\"bytes\":1}]}",
        "{\"streams\":[{\"id\":1,\"bytes\":1},{\"id\":3}]}",
    };
    for (size_t i = 0; i < ARRAY_LENGTH(wrong); i++) {
        json_t *json = load(wrong[i]);
        assert_false(results_decode(json, &own, &got, &error));
        json_decref(json);
    }
    json_t *json = load("{\"congestion_used\":\"\\u001b[2J\","
                        "\"streams\":[{\"id\":3,\"bytes\":7},{\"id\":1,\"bytes\":5}]}");
    assert_true(results_decode(json, &own, &got, &error));
    json_decref(json);
    assert_int_equal(got.streams[1].bytes, 7);
    assert_string_equal(got.congestion, "?[2J");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_waits_until_it_is_whole),
        cmocka_unit_test(bad_json_is_refused_and_long_json_before_it_comes),
        cmocka_unit_test(a_cookie_is_printable_and_ends),
        cmocka_unit_test(settings_survive_the_wire_and_leave_false_flags_out),
        cmocka_unit_test(parameters_get_the_right_refusal),
        cmocka_unit_test(a_rate_allows_whole_bursts),
        cmocka_unit_test(the_largest_results_fit_and_survive_the_wire),
        cmocka_unit_test(results_must_name_each_stream_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
