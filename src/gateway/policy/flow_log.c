/*
 * Writes the flow log: a line of JSON for each flow that has ended, and for each refused name.
 * Lines are written once per round. What the file does not take waits, up to a limit.
 */
#include "gateway/policy/policy.h"

#include <errno.h>
#include <jansson.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "gateway/rules/parser.h"
#include "os/clock.h"

#define BACKLOG_SIZE MIB
#define BATCH_SIZE (32 * KIB)
#define RETRY_DELAY (50 * MILLISECOND)
#define LAST_WAIT_MILLISECONDS 1000
#define TIME_SIZE sizeof "2000-01-01T00:00:00.000Z"

/* Enough digits for microseconds over years, and few enough that 0.1 stays 0.1. */
#define DUMP_FLAGS (JSON_COMPACT | JSON_REAL_PRECISION(15))

struct flow_log {
    struct gateway *gateway;
    struct deferred_work work;
    struct timer retry;
    bool has_reported;
    bool waits; /* for its reader, until that has taken nothing for a while */
    size_t length;
    char backlog[BACKLOG_SIZE];
};

struct outcome {
    bool is_refused;
    const char *reason; /* NULL for a flow that ended well */
};

static void report_once(struct flow_log *log, const char *cause)
{
    if (!log->has_reported)
        gateway_report(log->gateway,
                       "cannot write the log: %s; traffic continues, but log lines may be lost",
                       cause);
    log->has_reported = true;
}

/* The rest of a line that was cut short stays first, so the file is whole once there is room. */
static int write_backlog(struct flow_log *log)
{
    size_t done = 0;
    int result = 0;
    while (done < log->length && !result) {
        const ssize_t written =
            write(log->gateway->settings.log_fd, log->backlog + done, log->length - done);
        if (written > 0)
            done += (size_t)written;
        else
            result = written < 0 ? -errno : -EIO;
    }
    log->length -= done;
    memmove(log->backlog, log->backlog + done, log->length);
    if (result < 0 && result != -EAGAIN && result != -EINTR)
        report_once(log, strerror(-result));
    return result;
}

static void flush(struct flow_log *log)
{
    struct pollfd file = {.fd = log->gateway->settings.log_fd, .events = POLLOUT};
    while (log->waits && write_backlog(log) == -EAGAIN)
        log->waits = poll(&file, 1, LAST_WAIT_MILLISECONDS) > 0;
    if (!timer_is_armed(&log->retry) && write_backlog(log) < 0)
        gateway_arm(log->gateway, &log->retry, RETRY_DELAY);
}

static void run_work(struct deferred_work *work)
{
    flush(CONTAINER_OF(work, struct flow_log, work));
}

static void retry(struct timer *timer)
{
    flush(CONTAINER_OF(timer, struct flow_log, retry));
}

int flow_log_start(struct gateway *gateway)
{
    if (gateway->settings.log_fd < 0)
        return 0;
    struct flow_log *log = gateway->log = calloc(1, sizeof *log);
    if (!log)
        return -ENOMEM;
    log->gateway = gateway;
    log->work.run = run_work;
    log->retry.fire = retry;
    return 0;
}

void flow_log_wait_for_reader(struct flow_log *log)
{
    if (log)
        log->waits = true;
}

void flow_log_free(struct flow_log *log)
{
    if (!log)
        return;
    flush(log);
    if (log->length)
        report_once(log, "its reader has stopped reading");
    deferred_work_cancel(&log->work);
    gateway_disarm(log->gateway, &log->retry);
    free(log);
}

/* Takes `line`, which may be NULL. */
static void append(struct flow_log *log, json_t *line)
{
    const size_t room = BACKLOG_SIZE - log->length;
    const size_t length = line ? json_dumpb(line, log->backlog + log->length, room, DUMP_FLAGS) : 0;
    json_decref(line);
    if (length == 0 || length >= room) {
        report_once(log, length ? "its reader is too slow" : strerror(ENOMEM));
        return;
    }
    log->length += length;
    log->backlog[log->length++] = '\n';
    /* Work for the gateway's own loop would pause all workers. */
    if (log->length >= BATCH_SIZE || !workers_may_use(log->gateway->loop))
        flush(log);
    else
        loop_defer(log->gateway->loop, &log->work);
}

static const char *format_time(char text[TIME_SIZE], uint64_t ago)
{
    struct timespec now;
    struct tm parts;
    clock_gettime(CLOCK_REALTIME, &now);
    const uint64_t then = nanoseconds_of(now) - ago;
    const time_t seconds = (time_t)(then / SECOND);
    const size_t length = strftime(text, TIME_SIZE, "%FT%T", gmtime_r(&seconds, &parts));
    (void)snprintf(text + length, TIME_SIZE - length, ".%03uZ",
                   (unsigned)(then / MILLISECOND % 1000));
    return text;
}

/* `address` is NULL for a name that was not resolved. */
static void record(struct flow_log *log, const struct flow *flow, const char *name,
                   const char *address, struct outcome outcome)
{
    char time[TIME_SIZE];
    char guest[SHEAF_ADDRESS_TEXT_SIZE];
    const uint64_t duration = flow->started ? sheaf_now() - flow->started : 0;
    const uint64_t microseconds = duration / MICROSECOND;
    const bool has_ports = flow->protocol != FLOW_PING;
    /* clang-format off */
    json_t *line = json_pack("{ss ss ss ss ss? ss? so so ss ss? sI sI sf}",
        "time", format_time(time, duration),
        "guest", network_name_guest(&log->gateway->settings.network, flow->guest_number, guest),
        "direction", flow->inbound ? "in" : "out",
        "protocol", address ? rule_protocol_name(flow->protocol) : "dns",
        "name", name,
        "address", address,
        "port", address && has_ports ? json_integer(flow->peer.port) : json_null(),
        "guest_port", has_ports ? json_integer(flow->guest.port) : json_null(),
        "verdict", outcome.is_refused ? "refused" : "allowed",
        "reason", outcome.reason,
        "bytes_out", (json_int_t)flow->bytes_out,
        "bytes_in", (json_int_t)flow->bytes_in,
        "duration", (double)microseconds / 1e6);
    /* clang-format on */
    loop_lock(log->gateway->loop);
    append(log, line);
    loop_unlock(log->gateway->loop);
}

static const char *const refusals[] = {
    [VERDICT_NO_RULE] = "no rule",
    [VERDICT_PRIVATE] = "private address",
    [VERDICT_CLOSED_HOST_PORT] = "host loopback",
    [VERDICT_LOOPBACK] = "host loopback",
    [VERDICT_UNREACHABLE] = "unreachable",
};

static struct outcome outcome_of_error(int error)
{
    static const struct outcome known[] = {
        [EMFILE] = {true, "out of descriptors"},
        [ENFILE] = {true, "out of descriptors"},
        [ENOMEM] = {true, "out of memory"},
        [ENOBUFS] = {true, "out of memory"},
        [ECONNREFUSED] = {false, "connection refused"},
        [ECONNRESET] = {false, "reset"},
        [EPIPE] = {false, "reset"},
        [ENETUNREACH] = {false, "unreachable"},
        [EHOSTUNREACH] = {false, "unreachable"},
        [ETIMEDOUT] = {false, "timed out"},
    };
    const size_t index = (size_t)-error;
    if (!error || (index < ARRAY_LENGTH(known) && known[index].reason))
        return known[index];
    return (struct outcome){false, strerror(-error)};
}

void flow_log_flow(struct flow_log *log, const struct flow *flow, enum verdict verdict, int error)
{
    char address[SHEAF_ADDRESS_TEXT_SIZE];
    if (log)
        record(log, flow, flow->name ? flow->name->text : NULL,
               sheaf_address_format(&flow->peer.address, address),
               verdict == VERDICT_ALLOWED ? outcome_of_error(error)
                                          : (struct outcome){true, refusals[verdict]});
}

void flow_log_refused_name(struct flow_log *log, uint8_t guest, const char *name,
                           uint16_t guest_port)
{
    const struct flow query = {.guest.port = guest_port, .guest_number = guest};
    if (log)
        record(log, &query, name, NULL, (struct outcome){true, refusals[VERDICT_NO_RULE]});
}
