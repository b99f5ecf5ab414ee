#include "iperf/protocol.h"

#include <string.h>

#include "wire/byte_order.h"

#define SERVER_ERROR_SIZE 9

static ptrdiff_t parse_json(const uint8_t *bytes, size_t length, struct message *message,
                            struct sheaf_error *error)
{
    if (length < JSON_PREFIX)
        return 0;
    const uint32_t size = load32(bytes);
    if (size > JSON_MAX) {
        fail_with(error, "the peer announced %u bytes of JSON, and the limit is %d; is it iperf3?",
                  size, JSON_MAX);
        return -1;
    }
    if (length - JSON_PREFIX < size)
        return 0;
    /* iperf3 holds numbers as doubles, and writes some that no integer type holds. */
    json_t *json =
        json_loadb((const char *)bytes + JSON_PREFIX, size, JSON_DECODE_INT_AS_REAL, NULL);
    if (!json_is_object(json)) {
        json_decref(json);
        fail_with(error, "the peer's message is not a JSON object; is it iperf3?");
        return -1;
    }
    message->json = json;
    return JSON_PREFIX + (ptrdiff_t)size;
}

/* No state is 0, and every length within the limit starts with 0: the first byte tells which. */
ptrdiff_t protocol_parse(const uint8_t *bytes, size_t length, struct message *message,
                         struct sheaf_error *error)
{
    *message = (struct message){0};
    if (length == 0)
        return 0;
    if (bytes[0] == STATE_NONE)
        return parse_json(bytes, length, message, error);
    message->state = (enum state)bytes[0];
    if (message->state != STATE_SERVER_ERROR)
        return 1;
    if (length < SERVER_ERROR_SIZE)
        return 0;
    message->refusal = load32(bytes + 1);
    message->server_errno = load32(bytes + 5);
    return SERVER_ERROR_SIZE;
}

bool protocol_explain(const struct message *message, struct sheaf_error *error)
{
    switch (message->state) {
    case STATE_ACCESS_DENIED:
        return fail_with(error, "the server is busy running a test; try again later");
    case STATE_SERVER_TERMINATE:
        return fail_with(error, "the server ended the test early; see its output");
    case STATE_CLIENT_TERMINATE:
        return fail_with(error, "the client ended the test early; see its output");
    case STATE_SERVER_ERROR:
        break;
    default:
        return fail_with(error, "the peer sent byte %u out of turn; is it iperf3?", message->state);
    }
    switch (message->refusal) {
    case REFUSAL_CORRUPT:
        return fail_with(error,
                         "verification failed: the server received a wrong byte; see its output");
    case REFUSAL_MUST_VERIFY:
        return fail_with(error, "the server runs only verified tests; add --verify");
    case REFUSAL_UNSUPPORTED:
        return fail_with(error, "the server does not support one of the options; see its output");
    default:
        return fail_with(error, "the server failed with iperf3 error %u, errno %u; see its output",
                         message->refusal, message->server_errno);
    }
}

void protocol_make_cookie(char cookie[COOKIE_SIZE])
{
    static const char alphabet[] = "abcdefghijklmnopqrstuvwxyz234567";
    for (size_t i = 0; i < COOKIE_SIZE - 1; i++)
        cookie[i] = alphabet[(uint8_t)cookie[i] % (sizeof alphabet - 1)];
    cookie[COOKIE_SIZE - 1] = '\0';
}

/* Old versions of iperf3 build theirs from the host's name, so any printable text will do. */
bool protocol_is_cookie(const char cookie[COOKIE_SIZE])
{
    size_t length = 0;
    while (length < COOKIE_SIZE - 1 && cookie[length] >= ' ' && cookie[length] <= '~')
        length++;
    return length > 0 && cookie[length] == '\0';
}
