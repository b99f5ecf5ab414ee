/*
 * An echo server for TCP and UDP, in Sheaf's own loop. It prints a count every minute, and runs
 * until SIGINT or SIGTERM.
 *
 *     echo tap:tap0,addr=192.0.2.2/24 :7000
 */
#define _POSIX_C_SOURCE 200809L

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <sheaf/host.h>

#define BACKLOG 1024
#define REPORT_INTERVAL (60 * UINT64_C(1000000000))

static struct sheaf_wakeup *stop;
static unsigned long connections;

static void check(int result, const char *action)
{
    if (result < 0) {
        fprintf(stderr, "echo: cannot %s: %s\n", action, strerror(-result));
        exit(1);
    }
}

/*
 * Bytes are consumed only once they are sent. So a connection needs no buffer of ours, and a client
 * that does not read is held back by TCP's window.
 */
static void on_stream(struct sheaf_socket *socket, unsigned events, void *context)
{
    (void)events;
    (void)context;
    struct sheaf_span span;
    ptrdiff_t result;
    while ((result = sheaf_peek(socket, &span, 1)) > 0 &&
           (result = sheaf_send(socket, span.data, span.length)) > 0)
        sheaf_consume(socket, (size_t)result);
    if (result != -EAGAIN)
        sheaf_close(socket); /* what was sent is still delivered */
}

static void on_connection(struct sheaf_socket *listener, unsigned events, void *context)
{
    (void)events;
    (void)context;
    struct sheaf_socket *socket;
    while (sheaf_accept(listener, &socket) == 0) {
        connections++;
        sheaf_set_option(socket, SHEAF_NO_DELAY, 1);
        sheaf_socket_watch(socket, on_stream, NULL);
    }
}

static void on_datagram(struct sheaf_socket *socket, unsigned events, void *context)
{
    (void)events;
    (void)context;
    static char data[UINT16_MAX];
    for (;;) {
        struct sheaf_datagram datagram = {.data = data, .length = sizeof data};
        const int result = sheaf_recv_datagrams(socket, &datagram, 1);
        if (result == -EAGAIN)
            return;
        /* It goes back from the address that it came to, or is lost, as a datagram may be. */
        if (result == 1)
            sheaf_send_datagrams(socket, &datagram, 1);
    }
}

static void report(void *context)
{
    struct sheaf_timer *const *timer = context;
    printf("%lu connections so far\n", connections);
    fflush(stdout);
    sheaf_timer_set(*timer, sheaf_now() + REPORT_INTERVAL);
}

static void on_stop(void *context)
{
    *(bool *)context = true;
}

/* Unlike a flag, a wake-up is not missed when the signal comes just before the loop sleeps. */
static void on_signal(int number)
{
    (void)number;
    sheaf_wakeup_send(stop);
}

static void handle_signals(void (*handler)(int))
{
    const struct sigaction action = {.sa_handler = handler};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

static void serve(struct sheaf_stack *stack, struct sheaf_endpoint local)
{
    struct sheaf_socket *tcp;
    check(sheaf_socket_new(stack, SHEAF_TCP, &tcp), "make a socket");
    check(sheaf_bind(tcp, &local), "bind");
    check(sheaf_listen(tcp, BACKLOG), "listen");
    sheaf_socket_watch(tcp, on_connection, NULL);
    sheaf_socket_endpoints(tcp, &local, NULL); /* port 0 has become a real one */

    struct sheaf_socket *udp;
    check(sheaf_socket_new(stack, SHEAF_UDP, &udp), "make a socket");
    check(sheaf_bind(udp, &local), "bind");
    sheaf_socket_watch(udp, on_datagram, NULL);

    char text[SHEAF_ENDPOINT_TEXT_SIZE];
    printf("listening on %s\n", sheaf_endpoint_format(&local, text));
    fflush(stdout);
}

int main(int argc, char **argv)
{
    struct sheaf_endpoint local;
    if (argc != 3 || sheaf_endpoint_parse(argv[2], &local) < 0) {
        fputs("usage: echo SPEC [ADDRESS]:PORT\n", stderr);
        return 2;
    }

    struct sheaf_loop *loop;
    struct sheaf_stack *stack;
    struct sheaf_link *link;
    struct sheaf_error error;
    check(sheaf_loop_new(&loop), "make a loop");
    check(sheaf_loop_new_stack(loop, NULL, &stack), "make a stack");
    if (sheaf_link_open(stack, argv[1], &link, &error) < 0) {
        fprintf(stderr, "echo: %s\n", error.text);
        sheaf_loop_free(loop);
        return 1;
    }

    bool stopped = false;
    struct sheaf_timer *timer;
    check(sheaf_timer_new(loop, report, &timer, &timer), "make a timer");
    sheaf_timer_set(timer, sheaf_now() + REPORT_INTERVAL);
    check(sheaf_wakeup_new(loop, on_stop, &stopped, &stop), "make a wake-up");
    handle_signals(on_signal);
    serve(stack, local);
    while (!stopped) {
        const int result = sheaf_loop_run(loop, SHEAF_NEVER);
        check(result == -EINTR ? 0 : result, "wait");
    }

    handle_signals(SIG_IGN);
    sheaf_loop_free(loop); /* and with it the timer, the wake-up, the stack and its sockets */
    return 0;
}
