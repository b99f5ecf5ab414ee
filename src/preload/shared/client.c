#include "preload/shared/client.h"

#include <string.h>
#include <time.h>
#include <unistd.h>

#include "preload/fd/log.h"
#include "preload/fd/table.h"
#include "preload/libc.h"
#include "preload/shared/rendezvous.h"
#include "preload/shared/sent_cache.h"
#include "preload/thread/drive.h"

#define RETRY_INTERVAL (2 * MILLISECOND)

static int channel = -1;
static union message_buffer current;

int client_open(void)
{
    if (channel >= 0 || process_stack)
        return process_stack ? -ECONNREFUSED : 0;
    int fd = rendezvous_connect();
    while (fd == -EAGAIN) {
        nanosleep(&(struct timespec){.tv_nsec = RETRY_INTERVAL}, NULL);
        fd = rendezvous_connect();
    }
    if (fd < 0)
        return fd;
    channel = descriptor_hide(fd);
    return 0;
}

bool client_is_open(void)
{
    return channel >= 0;
}

bool client_uses(int fd)
{
    return fd == channel;
}

void client_set(int fd)
{
    channel = fd;
}

void client_close(void)
{
    if (channel >= 0)
        close(channel);
    channel = -1;
}

void client_finish(void)
{
    if (channel >= 0 && REAL(shutdown)(channel, SHUT_WR) == 0) {
        while (REAL(read)(channel, &current, 1) < 0 && errno == EINTR && getpid() != 1)
            continue;
    }
    client_close();
}

struct message *client_begin(enum request_kind kind)
{
    memset(&current, 0, MESSAGE_HEADER_SIZE);
    current.message.kind = kind;
    if (request_affects_sending(kind))
        sent_cache_clear();
    return &current.message;
}

int client_exchange(int connection, struct message *message, size_t room, int fd, int *shared)
{
    const size_t size = MESSAGE_HEADER_SIZE + message->data_length;
    int received = -1;
    ssize_t length = 0;
    while ((length = packet_send(connection, message, size, fd, 0)) == -EINTR)
        continue;
    if (length == 0 && message->kind == REQUEST_SET_QUIETLY)
        return 0;
    if (length == 0) {
        do
            length = packet_receive(connection, message, room, &received, MSG_CMSG_CLOEXEC);
        while (length == -EINTR);
    }
    if (shared)
        *shared = received;
    else if (received >= 0)
        REAL(close)(received);
    if (length == -EMFILE || length == -EBADF || length == -ENOMEM || length == -ENOBUFS)
        return (int)length;
    if (length == -ETOOMANYREFS)
        return -ENOBUFS;
    if (length < 0 || !message_is_valid(message, (size_t)length))
        return -ECHILD;
    if (message->result < 0 && message->data_length)
        log_error(0, "%.*s", (int)message->data_length, message->data);
    return message->result;
}

int client_call(int fd, int *shared)
{
    if (shared)
        *shared = -1;
    const int error = client_open();
    if (error)
        return error == -ECONNREFUSED ? UNKNOWN_SOCKET : error;
    const int result = client_exchange(channel, &current.message, sizeof current, fd, shared);
    if (result != -ECHILD)
        return result;
    client_close();
    return log_error(UNKNOWN_SOCKET, "the sheaf-stack process that had the links is gone, and its "
                                     "sockets with it; do not kill it");
}
