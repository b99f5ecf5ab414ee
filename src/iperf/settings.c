#include "iperf/settings.h"

#include <math.h>
#include <strings.h>

#define UDP_BLOCK_DEFAULT 1460
#define TIME_MAX (UINT64_C(1) << 60)

const char *const congestion_names[] = {[SHEAF_CUBIC] = "cubic", [SHEAF_BBR] = "bbr"};

bool settings_find_congestion(const char *name, enum sheaf_congestion *congestion)
{
    for (size_t i = 0; i < ARRAY_LENGTH(congestion_names); i++) {
        if (strcasecmp(name, congestion_names[i]) == 0) {
            *congestion = (enum sheaf_congestion)i;
            return true;
        }
    }
    return false;
}

/* iperf3 3.12 takes a flag's presence for its truth, so what is not set is left out. */
static json_t *flag(bool value)
{
    return value ? json_true() : NULL;
}

static json_t *unless_zero(uint64_t value)
{
    return value != 0 ? json_integer((json_int_t)value) : NULL;
}

static json_int_t whole_seconds(uint64_t time)
{
    return (json_int_t)((time + SECOND - 1) / SECOND);
}

json_t *settings_encode(const struct settings *settings)
{
    const char *congestion =
        settings->congestion_chosen ? congestion_names[settings->congestion] : NULL;
    /* clang-format off */
    return json_pack("{sb sI sI sI si sI sI so* so* so* so* so* so* so* ss* ss}",
        settings->udp ? "udp" : "tcp", true,
        "omit", whole_seconds(settings->omit),
        "time", whole_seconds(settings->duration),
        "num", (json_int_t)settings->bytes,
        "blockcount", 0,
        "parallel", (json_int_t)settings->streams,
        "len", (json_int_t)settings->block,
        "bandwidth", unless_zero(settings->rate),
        "burst", unless_zero(settings->burst),
        "window", unless_zero(settings->window),
        "MSS", unless_zero(settings->segment),
        "reverse", flag(settings->reverse),
        "nodelay", flag(settings->no_delay),
        "sheaf_verify", flag(settings->verify),
        "congestion", congestion,
        "client_version", "sheaf " SHEAF_VERSION);
    /* clang-format on */
}

static bool is_set(const json_t *json, const char *key)
{
    const json_t *value = json_object_get(json, key);
    return json_is_true(value) || json_is_string(value) || json_number_value(value) != 0;
}

static enum refusal read_numbers(const json_t *json, struct settings *settings,
                                 struct sheaf_error *error)
{
    const bool udp = settings->udp;
    const struct {
        const char *key;
        uint64_t *value;
        uint64_t least;
        uint64_t most;
        enum refusal refusal;
    } fields[] = {
        {"time", &settings->duration, 0, DURATION_MAX / SECOND, REFUSAL_DURATION},
        {"omit", &settings->omit, 0, OMIT_MAX / SECOND, REFUSAL_OMIT},
        {"num", &settings->bytes, 0, COUNT_MAX, REFUSAL_PARAMETERS},
        {"parallel", &settings->streams, 1, STREAMS_MAX, REFUSAL_STREAMS},
        {"len", &settings->block, udp ? DATAGRAM_MIN : 1, udp ? DATAGRAM_MAX : BLOCK_MAX,
         udp ? REFUSAL_DATAGRAM : REFUSAL_BLOCK},
        {"bandwidth", &settings->rate, 0, COUNT_MAX, REFUSAL_PARAMETERS},
        {"burst", &settings->burst, 0, BURST_MAX, REFUSAL_BURST},
        {"window", &settings->window, 0, WINDOW_MAX, REFUSAL_WINDOW},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(fields); i++) {
        const json_t *field = json_object_get(json, fields[i].key);
        if (field == NULL)
            continue;
        const double number = json_number_value(field);
        if (!json_is_number(field) || number < (double)fields[i].least ||
            number > (double)fields[i].most) {
            fail_with(error, "the client's \"%s\" is not a number from %.0f to %.0f", fields[i].key,
                      (double)fields[i].least, (double)fields[i].most);
            return fields[i].refusal;
        }
        *fields[i].value = (uint64_t)number;
    }
    settings->duration *= SECOND;
    settings->omit *= SECOND;
    return REFUSAL_NONE;
}

/* The iperf3 option that a client used and Sheaf lacks, or NULL. Some bind only the sender. */
static const char *find_unsupported(const json_t *json, bool we_send)
{
    static const struct {
        const char *key;
        const char *option;
        bool for_sender;
    } requests[] = {
        {"bidirectional", "--bidir", false},
        {"sctp", "--sctp", false},
        {"authtoken", "--username", false},
        {"get_server_output", "--get-server-output", false},
        {"TOS", "--tos", true},
        {"fqrate", "--fq-rate", true},
        {"repeating_payload", "--repeating-payload", true},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(requests); i++) {
        if (is_set(json, requests[i].key) && (we_send || !requests[i].for_sender))
            return requests[i].option;
    }
    return json_object_get(json, "server_affinity") != NULL ? "--affinity" : NULL;
}

enum refusal settings_decode(const json_t *json, struct settings *settings,
                             struct sheaf_error *error)
{
    const bool udp = is_set(json, "udp");
    *settings = (struct settings){
        .block = udp ? UDP_BLOCK_DEFAULT : BLOCK_DEFAULT,
        .streams = 1,
        .udp = udp,
        .reverse = is_set(json, "reverse"),
        .no_delay = is_set(json, "nodelay"),
        .wide_counters = is_set(json, "udp_counters_64bit"),
        .verify = is_set(json, "sheaf_verify"),
    };
    const char *option = find_unsupported(json, settings->reverse);
    if (option != NULL) {
        fail_with(error, "the client asked for %s, which Sheaf lacks; leave it out", option);
        return REFUSAL_UNSUPPORTED;
    }
    const char *congestion = json_string_value(json_object_get(json, "congestion"));
    if (congestion != NULL) {
        settings->congestion_chosen = settings_find_congestion(congestion, &settings->congestion);
        if (!settings->congestion_chosen && settings->reverse && !udp) {
            fail_with(error, "the client asked for congestion control '%.32s'; use cubic or bbr",
                      congestion);
            return REFUSAL_UNSUPPORTED;
        }
    }
    const enum refusal refusal = read_numbers(json, settings, error);
    /* The client counts from the end of the omitted time by its own clock, so it alone can tell. */
    if (settings->omit != 0)
        settings->bytes = 0;
    return refusal;
}

uint64_t settings_allowance(const struct settings *settings, uint64_t elapsed)
{
    if (settings->rate == 0)
        return UINT64_MAX;
    const double step = (double)(settings->block * MAX(settings->burst, 1));
    const double earned = (double)settings->rate / 8 * (double)elapsed / (double)SECOND;
    return (uint64_t)fmin((floor(earned / step) + 1) * step, (double)COUNT_MAX);
}

uint64_t settings_time_for(const struct settings *settings, uint64_t bytes)
{
    if (settings->rate == 0)
        return 0;
    const double time = (double)bytes * 8 * (double)SECOND / (double)settings->rate;
    return (uint64_t)fmin(ceil(time), (double)TIME_MAX);
}
