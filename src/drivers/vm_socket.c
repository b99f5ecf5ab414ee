#include "drivers/vm_socket.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define WAITING "waiting for a virtual machine"
#define UNREACHABLE "cannot reach the virtual machine: "

static const char *cure_for(int error)
{
    if (error == -EPROTOTYPE)
        return "give the path of a stream socket";
    if (error == -EACCES)
        return "let this user write to its socket";
    return "check its socket, and 'ulimit -n'";
}

static void report(struct link_device *device, int result)
{
    if (result < 0 && result != -EAGAIN) {
        char reason[LINK_REASON_SIZE];
        (void)snprintf(reason, sizeof reason, UNREACHABLE "%s; %s", strerror(-result),
                       cure_for(result));
        if (strcmp(reason, device->down_reason) != 0)
            link_set_down(device, reason);
    } else if (strncmp(device->down_reason, UNREACHABLE, strlen(UNREACHABLE)) == 0) {
        link_set_down(device, WAITING);
    }
}

bool vm_socket_accept(struct vm_socket *socket, unsigned events)
{
    const int fd = unix_connector_next(&socket->connector, socket->fd >= 0);
    if (socket->fd >= 0)
        return false;
    const int result =
        fd < 0 ? fd : poller_set(socket->connector.poller, &socket->watch, fd, events);
    if (!result) {
        socket->fd = fd;
    } else if (fd >= 0) {
        close(fd);
        unix_connector_reconnect(&socket->connector);
    }
    report(socket->device, result);
    return !result;
}

/* Changing a watch that exists needs no memory, so it cannot fail. */
static void watch_for(struct vm_socket *socket, unsigned events)
{
    (void)poller_set(socket->connector.poller, &socket->watch, socket->fd, events);
}

void vm_socket_await_room(struct vm_socket *socket)
{
    watch_for(socket, POLLER_READABLE | POLLER_WRITABLE);
}

static void on_ready(struct poller_watch *watch, unsigned events)
{
    struct vm_socket *socket = CONTAINER_OF(watch, struct vm_socket, watch);
    socket->is_readable |= (events & (POLLER_READABLE | POLLER_FAILED)) != 0;
    if (events & POLLER_WRITABLE) {
        socket->is_writable = true;
        watch_for(socket, POLLER_READABLE);
    }
}

void vm_socket_hang_up(struct vm_socket *socket)
{
    poller_remove(socket->connector.poller, &socket->watch);
    descriptor_close(&socket->fd);
    socket->is_readable = false;
    socket->is_writable = false;
}

int vm_socket_open(struct vm_socket *socket, struct link_queue *link, struct poller *poller,
                   const struct unix_connector_settings *settings, struct sheaf_error *error)
{
    *socket = (struct vm_socket){.device = link->device, .watch.ready = on_ready, .fd = -1};
    link_set_down(link->device, WAITING);
    return unix_connector_open(&socket->connector, &link->pool->runtime->timers,
                               &link->pool->runtime->now, poller, settings, error);
}

void vm_socket_close(struct vm_socket *socket)
{
    vm_socket_hang_up(socket);
    unix_connector_close(&socket->connector);
}
