/* One end of a ring link between a pair of processes, on the public API with its defaults. */
#include "ring_end.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define SERVER "192.0.2.1"
#define CLIENT "192.0.2.2"
#define BACKLOG 4096
#define LINK_TIMEOUT (10 * SECOND)

struct ring_end ring_end_open(const struct pair *pair, const char *path)
{
    return ring_end_open_with(pair, path, "");
}

struct ring_end ring_end_open_with(const struct pair *pair, const char *path, const char *options)
{
    struct ring_end end = {0};
    must(sheaf_address_parse(SERVER, &end.server), "the server's address");
    must(sheaf_loop_new(&end.loop), "making a loop");
    must(sheaf_loop_new_stack(end.loop, NULL, &end.stack), "making a stack");

    char *spec;
    const char *role = pair->is_server ? "listen,addr=" SERVER : "addr=" CLIENT;
    must_system(asprintf(&spec, "ring:%s,%s/24,%s", path, role, options), "asprintf");
    struct sheaf_error error;
    if (sheaf_link_open(end.stack, spec, &end.link, &error) < 0)
        fail("%s", error.text);
    free(spec);

    const uint64_t deadline = sheaf_now() + LINK_TIMEOUT;
    while (!pair->is_server && !sheaf_link_is_up(end.link)) {
        if (must(sheaf_loop_run(end.loop, deadline), "the loop") == 0)
            fail("the link did not come up");
    }
    return end;
}

void ring_end_step(const struct ring_end *end)
{
    must(sheaf_loop_run(end->loop, SHEAF_NEVER), "the loop");
}

void ring_end_run_until(const struct ring_end *end, uint64_t deadline)
{
    while (sheaf_now() < deadline)
        must(sheaf_loop_run(end->loop, deadline), "the loop");
}

void ring_end_listen(const struct ring_end *end, uint16_t port, sheaf_socket_handler *on_readable,
                     void *context)
{
    struct sheaf_socket *listener;
    must(sheaf_socket_new(end->stack, SHEAF_TCP, &listener), "making a socket");
    must(sheaf_bind(listener, &(struct sheaf_endpoint){.port = port}), "bind");
    must(sheaf_listen(listener, BACKLOG), "listen");
    sheaf_socket_watch(listener, on_readable, context);
}

static void echo(struct sheaf_socket *socket, unsigned events, void *context)
{
    (void)events;
    (void)context;
    uint8_t byte;
    ptrdiff_t got;
    while ((got = sheaf_recv(socket, &byte, 1)) > 0)
        must(sheaf_send(socket, &byte, 1), "the server's send");
    if (got != -EAGAIN) {
        must(got, "the server's receive");
        sheaf_close(socket);
    }
}

static void accept_echoes(struct sheaf_socket *listener, unsigned events, void *context)
{
    (void)events;
    struct sheaf_socket *socket;
    while (sheaf_accept(listener, &socket) == 0)
        sheaf_socket_watch(socket, echo, context);
}

void ring_end_serve_echo(const struct ring_end *end, uint16_t port)
{
    ring_end_listen(end, port, accept_echoes, NULL);
}

struct sheaf_socket *ring_end_connect(const struct ring_end *end, uint16_t port)
{
    const struct sheaf_endpoint server = {.address = end->server, .port = port};
    struct sheaf_socket *socket;
    must(sheaf_socket_new(end->stack, SHEAF_TCP, &socket), "making a socket");
    must(sheaf_connect(socket, &server), "connect");
    return socket;
}

void ring_end_exchange(const struct ring_end *end, struct sheaf_socket *socket)
{
    uint8_t byte = 1;
    must(sheaf_send(socket, &byte, 1), "send");
    ptrdiff_t got;
    while ((got = sheaf_recv(socket, &byte, 1)) == -EAGAIN)
        ring_end_step(end);
    if (must(got, "receive") == 0)
        fail("the server closed without an answer");
}
