/* The steps of calls.c on Sheaf. */
#include <errno.h>
#include <sys/eventfd.h>

#include <sheaf/host.h>

#include "calls.h"

static struct sheaf_loop *loop;
static struct sheaf_stack *stack;
static struct sheaf_link *own_link;
static struct sheaf_socket *listener, *client, *server, *datagrams;
static struct sheaf_endpoint any_port, tcp_port, udp_port;
static struct sheaf_wakeup *wakeup;
static uint8_t received[CALL_DATA_MAX];
static int event_fd;

static void step(void)
{
    must(sheaf_loop_run(loop, 0), "run");
}

static struct sheaf_socket *bound(enum sheaf_protocol protocol, struct sheaf_endpoint *name)
{
    struct sheaf_socket *socket = NULL;
    must(sheaf_socket_new(stack, protocol, &socket), "socket");
    must(sheaf_bind(socket, &any_port), "bind");
    sheaf_socket_endpoints(socket, name, NULL);
    return socket;
}

static void connect_pair(struct sheaf_socket **one, struct sheaf_socket **other)
{
    must(sheaf_socket_new(stack, SHEAF_TCP, one), "socket");
    must(sheaf_connect(*one, &tcp_port), "connect");
    while (sheaf_accept(listener, other) == -EAGAIN)
        step();
}

static void bind_udp(size_t size)
{
    (void)size;
    sheaf_close(bound(SHEAF_UDP, NULL));
}

static void listen_once(size_t backlog)
{
    struct sheaf_socket *socket = bound(SHEAF_TCP, NULL);
    must(sheaf_listen(socket, (unsigned)backlog), "listen");
    sheaf_close(socket);
}

static void connect_once(size_t size)
{
    (void)size;
    struct sheaf_socket *one = NULL;
    struct sheaf_socket *other = NULL;
    connect_pair(&one, &other);
    sheaf_abort(one);
    sheaf_close(other);
}

static size_t moved(ptrdiff_t result)
{
    return result == -EAGAIN ? 0 : (size_t)must(result, "a transfer");
}

static void copy(size_t size)
{
    for (size_t sent = 0, got = 0; got < size;) {
        sent += sent < size ? moved(sheaf_send(client, call_data + sent, size - sent)) : 0;
        must(sheaf_stack_poll(stack), "poll");
        got += moved(sheaf_recv(server, received + got, size - got));
    }
}

static void peek(size_t size)
{
    struct sheaf_span span;
    must(sheaf_send(client, call_data, size), "send");
    while (!moved(sheaf_peek(server, &span, 1)))
        must(sheaf_stack_poll(stack), "poll");
    must(sheaf_consume(server, size), "consume");
}

static void on_written(const struct sheaf_completion *completion, void *left)
{
    *(size_t *)left -= moved(completion->result);
}

static void on_read(const struct sheaf_completion *completion, void *left)
{
    if ((*(size_t *)left -= moved(completion->result)))
        must(sheaf_post_read(server, received, *(size_t *)left, on_read, left), "read");
}

static void post(size_t size)
{
    size_t unread = size;
    size_t unwritten = size;
    must(sheaf_post_read(server, received, size, on_read, &unread), "read");
    must(sheaf_post_write(client, call_data, size, on_written, &unwritten), "write");
    while (unread || unwritten)
        must(sheaf_stack_poll(stack), "poll");
}

static void move_datagrams(size_t size, size_t count)
{
    struct sheaf_datagram batch[CALL_BATCH];
    for (size_t i = 0; i < count; i++)
        batch[i] = (struct sheaf_datagram){.data = call_data, .length = size, .peer = udp_port};
    count = moved(sheaf_send_datagrams(datagrams, batch, count));
    for (size_t got = 0; got < count;) {
        must(sheaf_stack_poll(stack), "poll");
        got += moved(sheaf_recv_datagrams(datagrams, batch + got, count - got));
    }
}

static void datagram(size_t size)
{
    move_datagrams(size, 1);
}

static void datagram_batch(size_t size)
{
    move_datagrams(size, CALL_BATCH);
}

static void option(size_t value)
{
    uint64_t got = 0;
    must(sheaf_set_option(client, SHEAF_NO_DELAY, value), "set");
    must(sheaf_get_option(client, SHEAF_NO_DELAY, &got), "get");
}

static void info(size_t size)
{
    must(sheaf_tcp_info(client, &(struct sheaf_tcp_info){.size = size}), "info");
}

static void on_nothing(void *context)
{
    (void)context;
}

static struct sheaf_timer *timer_in(uint64_t delay)
{
    struct sheaf_timer *timer = NULL;
    must(sheaf_timer_new(loop, on_nothing, NULL, &timer), "timer");
    sheaf_timer_set(timer, sheaf_now() + delay);
    return timer;
}

static void timer_once(size_t seconds)
{
    sheaf_timer_free(timer_in(seconds * SECOND));
}

static void on_watch(int fd, unsigned events, void *context)
{
    (void)context;
    fail("descriptor %d has the events %u", fd, events);
}

static void watch_once(size_t events)
{
    struct sheaf_watch *watch = NULL;
    must(sheaf_watch_new(loop, event_fd, (unsigned)events, on_watch, NULL, &watch), "watch");
    sheaf_watch_free(watch);
}

static void run_once(size_t wakes)
{
    if (wakes)
        sheaf_wakeup_send(wakeup);
    step();
}

static void buffer(size_t size)
{
    sheaf_buffer_free(stack, must_have(sheaf_buffer_new(own_link, size)));
}

static void address_text(size_t size)
{
    (void)size;
    struct sheaf_address address;
    must(sheaf_address_parse(CALL_ADDRESS, &address), "parse");
    sheaf_address_format(&address, (char[SHEAF_ADDRESS_TEXT_SIZE]){0});
}

static void stats(size_t size)
{
    must(sheaf_stack_stats(stack, &(struct sheaf_stats){.size = size}), "stats");
}

static int drop_frame(void *context, const struct sheaf_frame *frame)
{
    (void)context;
    (void)frame;
    return 0;
}

/* Each route leads to a /24 of 10.0.0.0/8. */
static struct sheaf_link *link_with_routes(uint8_t number, size_t count)
{
    const struct sheaf_link_options options = {.size = sizeof options, .transmit = drop_frame};
    struct sheaf_link *link = NULL;
    struct sheaf_address address = {{[10] = 0xff, 0xff, 192, 168, number, 1}};
    must(sheaf_link_new(stack, &options, &link), "link");
    must(sheaf_link_add_address(link, &address, 24), "address");
    for (size_t i = 0; i < count; i++) {
        address = (struct sheaf_address){{[10] = 0xff, 0xff, 10, (uint8_t)(i >> 8), (uint8_t)i}};
        must(sheaf_link_add_route(link, &address, 24, NULL), "route");
    }
    return link;
}

static void link_once(size_t routes)
{
    sheaf_link_close(link_with_routes(1, routes));
    step();
}

static void stack_once(size_t size)
{
    (void)size;
    struct sheaf_stack *other = NULL;
    must(sheaf_loop_new_stack(loop, NULL, &other), "stack");
    sheaf_stack_free(other);
}

static void prepare(size_t count)
{
    must(sheaf_loop_new(&loop), "loop");
    must(sheaf_loop_new_stack(loop, NULL, &stack), "stack");
    must(sheaf_link_open(stack, "loop", &own_link, NULL), "link");
    must(sheaf_wakeup_new(loop, on_nothing, NULL, &wakeup), "wakeup");
    must(sheaf_endpoint_parse("127.0.0.1:0", &any_port), "endpoint");
    event_fd = (int)must_system(eventfd(0, 0), "eventfd");
    datagrams = bound(SHEAF_UDP, &udp_port);
    listener = bound(SHEAF_TCP, &tcp_port);
    must(sheaf_listen(listener, 1), "listen");
    link_with_routes(0, count);
    for (size_t i = 0; i < count; i++) {
        connect_pair(&client, &server);
        bound(SHEAF_UDP, NULL);
        timer_in((1000 + i) * SECOND);
    }
    option(1);
}

static const struct call calls[] = {
    {"bind", bind_udp, 0},
    {"listen", listen_once, 128},
    {"connect", connect_once, 0},
    {"send_1", copy, 1},
    {"send_16k", copy, 16 * KIB},
    {"send_1m", copy, MIB},
    {"peek_1", peek, 1},
    {"post_1", post, 1},
    {"post_16k", post, 16 * KIB},
    {"post_1m", post, MIB},
    {"datagram_64", datagram, 64},
    {"datagram_60k", datagram, 60 * KIB},
    {"datagrams_1200", datagram_batch, 1200},
    {"option", option, 1},
    {"tcp_info", info, sizeof(struct sheaf_tcp_info)},
    {"timer", timer_once, 1},
    {"watch", watch_once, SHEAF_READABLE},
    {"idle_run", run_once, 0},
    {"wakeup", run_once, 1},
    {"buffer_4k", buffer, 4 * KIB},
    {"buffer_64m", buffer, 64 * MIB},
    {"address_text", address_text, 0},
    {"stats", stats, sizeof(struct sheaf_stats)},
    {"link", link_once, 10},
    {"stack", stack_once, 0},
};

const struct call_set sheaf_calls = {prepare, calls, ARRAY_LENGTH(calls)};
