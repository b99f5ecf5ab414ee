#include "drivers/netif/unix_message.h"

#include <inttypes.h>
#include <stdio.h>

#include "drivers/netif/xenbus.h"

#define KEY_VERSION "sheaf-ring"
#define KEY_STATE "state"

static void message_add_text(struct message *message, const char *key, const char *value)
{
    const size_t room = sizeof message->text - message->length;
    const int length = snprintf(message->text + message->length, room, "%s=%s\n", key, value);
    if (length > 0 && (size_t)length < room)
        message->length += (size_t)length;
}

void message_add_number(struct message *message, const char *key, uint32_t value)
{
    char text[sizeof "4294967295"];
    (void)snprintf(text, sizeof text, "%" PRIu32, value);
    message_add_text(message, key, text);
}

void message_add_descriptor(struct message *message, const char *key, int fd)
{
    message_add_number(message, key, (uint32_t)message->descriptors.count);
    message->descriptors.fds[message->descriptors.count++] = fd;
}

int message_send(const struct message *message, int socket, enum netif_state state)
{
    struct message whole = {0};
    message_add_number(&whole, KEY_VERSION, MESSAGE_VERSION);
    message_add_number(&whole, KEY_STATE, state);
    const size_t length = MIN(message->length, sizeof whole.text - whole.length);
    memcpy(whole.text + whole.length, message->text, length);
    return unix_send(socket, whole.text, whole.length + length, &message->descriptors);
}

void message_send_closed(int socket, const char *reason)
{
    struct message message = {0};
    if (reason)
        message_add_text(&message, KEY_ERROR, reason);
    (void)message_send(&message, socket, XENBUS_CLOSED);
}

/* Ends each line with a null instead. False unless all are whole and printable. */
static bool split_lines(struct message *message)
{
    if (message->length == 0 || message->text[message->length - 1] != '\n')
        return false;
    for (size_t i = 0; i < message->length; i++) {
        if (message->text[i] == '\n')
            message->text[i] = '\0';
        else if (message->text[i] < ' ' || message->text[i] > '~')
            return false;
    }
    return true;
}

const char *message_parse(struct message *message, uint32_t *state)
{
    /* A later version states its own number and still speaks this one to us. */
    uint32_t version;
    if (!split_lines(message) || !key_parse(message_find(message, KEY_VERSION), &version) ||
        version < MESSAGE_VERSION)
        return "the peer does not speak the ring protocol";
    if (!key_parse(message_find(message, KEY_STATE), state))
        return "the peer sent a message without a state";
    return NULL;
}

const char *message_find(const struct message *message, const char *key)
{
    const size_t length = strlen(key);
    const char *end = message->text + message->length;
    for (const char *line = message->text; line < end; line += strlen(line) + 1)
        if (strncmp(line, key, length) == 0 && line[length] == '=')
            return line + length + 1;
    return NULL;
}

int message_find_descriptor(const struct message *message, const char *key)
{
    uint32_t index;
    if (!key_parse(message_find(message, key), &index) || index >= message->descriptors.count)
        return -1;
    return message->descriptors.fds[index];
}
