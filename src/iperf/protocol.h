/* Parses the messages of iperf3's control connection. It does no I/O. */
#ifndef IPERF_PROTOCOL_H
#define IPERF_PROTOCOL_H

#include <jansson.h>

#include "os/error.h"

#define COOKIE_SIZE 37
#define JSON_PREFIX 4
#define JSON_MAX 65536

enum state {
    STATE_NONE = 0, /* the message is JSON */
    STATE_TEST_START = 1,
    STATE_TEST_RUNNING = 2,
    STATE_TEST_END = 4,
    STATE_PARAM_EXCHANGE = 9,
    STATE_CREATE_STREAMS = 10,
    STATE_SERVER_TERMINATE = 11,
    STATE_CLIENT_TERMINATE = 12,
    STATE_EXCHANGE_RESULTS = 13,
    STATE_DISPLAY_RESULTS = 14,
    STATE_DONE = 16,
    STATE_WILL_VERIFY = 86, /* Sheaf's own, sent only to a client that asked for --verify */
    STATE_SERVER_ERROR = 254,
    STATE_ACCESS_DENIED = 255,
};

/* What follows STATE_SERVER_ERROR: iperf3's error numbers, and from 1000 Sheaf's own. */
enum refusal {
    REFUSAL_NONE = 0,
    REFUSAL_DURATION = 5,
    REFUSAL_STREAMS = 6,
    REFUSAL_BLOCK = 7,
    REFUSAL_WINDOW = 8,
    REFUSAL_OMIT = 12,
    REFUSAL_UNSUPPORTED = 13,
    REFUSAL_BURST = 15,
    REFUSAL_DATAGRAM = 20,
    REFUSAL_PARAMETERS = 114,
    REFUSAL_CORRUPT = 1000,
    REFUSAL_MUST_VERIFY = 1001,
};

struct message {
    enum state state;
    uint32_t refusal;
    uint32_t server_errno;
    json_t *json; /* an object, and the receiver's to release */
};

/* Returns the length of the first message; 0 if it is not whole yet; -1 if it is malformed. */
ptrdiff_t protocol_parse(const uint8_t *bytes, size_t length, struct message *message,
                         struct sheaf_error *error);

/* Sets `error` to what an unexpected message means. Returns false. */
bool protocol_explain(const struct message *message, struct sheaf_error *error);

/* Turns random bytes into a cookie. */
void protocol_make_cookie(char cookie[COOKIE_SIZE]);
bool protocol_is_cookie(const char cookie[COOKIE_SIZE]);

/* Streams are numbered 1, 3, 4, 5... */
static inline unsigned protocol_stream_id(size_t index)
{
    return index == 0 ? 1 : (unsigned)index + 2;
}

#endif
