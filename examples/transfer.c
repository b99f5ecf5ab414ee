/*
 * Moves a file over TCP with a zero-copy sender and a placing receiver. Between the two, over a
 * ring link, each byte is copied once. The stream is the bare file, so either end may be netcat.
 *
 *     transfer receive ring:/tmp/demo.sock,listen,addr=192.0.2.1/24 :7000 copy &
 *     transfer send ring:/tmp/demo.sock,addr=192.0.2.2/24 192.0.2.1:7000 original
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <sheaf/host.h>

#define BUFFER_SIZE ((size_t)1 << 20)
#define BUFFERS 2 /* the stack works on one while the program has the other */
#define SECOND UINT64_C(1000000000)
#define WAIT_TIMEOUT (10 * SECOND) /* for the link to come up, and for a reset to leave */

struct transfer {
    struct sheaf_loop *loop;
    struct sheaf_stack *stack;
    struct sheaf_link *link;
    struct sheaf_socket *socket;
    FILE *file;
    bool done;
    bool failed;
};

/* True if `result` is no error. Otherwise the transfer ends, and its first error is told. */
static bool check(struct transfer *transfer, ptrdiff_t result, const char *action)
{
    if (result < 0 && !transfer->done) {
        fprintf(stderr, "transfer: cannot %s: %s\n", action, strerror((int)-result));
        transfer->done = transfer->failed = true;
    }
    return result >= 0;
}

static void run_once(struct transfer *transfer, uint64_t deadline)
{
    const int result = sheaf_loop_run(transfer->loop, deadline);
    check(transfer, result == -EINTR ? 0 : result, "wait");
}

/*
 * A peer that is gone is noticed within a minute, and one that is slow or stopped is waited for.
 * Accepted connections inherit these options.
 */
static bool make_socket(struct transfer *transfer)
{
    if (!check(transfer, sheaf_socket_new(transfer->stack, SHEAF_TCP, &transfer->socket), "start"))
        return false;
    sheaf_set_option(transfer->socket, SHEAF_KEEPALIVE, 30 * SECOND);
    sheaf_set_option(transfer->socket, SHEAF_KEEPALIVE_INTERVAL, SECOND);
    return true;
}

/* ---- The sender ---- */

static void send_next(struct transfer *transfer, void *buffer);

/* The peer has acknowledged these bytes, and the buffer is ours again. */
static void on_written(const struct sheaf_completion *completion, void *context)
{
    if (check(context, completion->result, "send"))
        send_next(context, completion->buffer);
}

static void send_next(struct transfer *transfer, void *buffer)
{
    if (transfer->done || feof(transfer->file))
        return;
    const size_t length = fread(buffer, 1, BUFFER_SIZE, transfer->file);
    if (!check(transfer, ferror(transfer->file) ? -errno : 0, "read the file"))
        return;
    if (length)
        check(transfer, sheaf_post_write(transfer->socket, buffer, length, on_written, transfer),
              "send");
    if (feof(transfer->file) && !transfer->done)
        check(transfer, sheaf_shutdown(transfer->socket), "send");
}

/* The receiver ends its own stream only once it has stored the file. */
static void on_sender_event(struct sheaf_socket *socket, unsigned events, void *context)
{
    struct transfer *transfer = context;
    if (events & SHEAF_FAILED)
        check(transfer, sheaf_socket_error(socket), "send");
    if (events & SHEAF_FINISHED)
        transfer->done = true;
}

static void on_connected(struct sheaf_socket *socket, unsigned events, void *context)
{
    struct transfer *transfer = context;
    if (!(events & (SHEAF_WRITABLE | SHEAF_FAILED)) ||
        !check(transfer, sheaf_socket_error(socket), "connect"))
        return;
    sheaf_socket_watch(socket, on_sender_event, transfer);
    for (int i = 0; i < BUFFERS; i++) {
        /* Memory that the link's peer can read, so that sending from it needs no copy. */
        void *buffer = sheaf_buffer_new(transfer->link, BUFFER_SIZE);
        if (check(transfer, buffer ? 0 : -ENOMEM, "get a buffer"))
            send_next(transfer, buffer);
    }
}

static void start_sending(struct transfer *transfer, const struct sheaf_endpoint *remote)
{
    const uint64_t deadline = sheaf_now() + WAIT_TIMEOUT;
    while (!sheaf_link_is_up(transfer->link) && sheaf_now() < deadline)
        run_once(transfer, deadline);
    if (check(transfer, sheaf_link_is_up(transfer->link) ? 0 : -ENETDOWN, "connect") &&
        make_socket(transfer) &&
        check(transfer, sheaf_connect(transfer->socket, remote), "connect"))
        sheaf_socket_watch(transfer->socket, on_connected, transfer);
}

/* ---- The receiver ---- */

static void receive_next(struct transfer *transfer, void *buffer);

/* The payload went from the link straight into the buffer. */
static void on_read(const struct sheaf_completion *completion, void *context)
{
    struct transfer *transfer = context;
    if (transfer->done || !check(transfer, completion->result, "receive"))
        return;
    const size_t length = (size_t)completion->result;
    const bool stored = length ? fwrite(completion->buffer, 1, length, transfer->file) == length
                               : fflush(transfer->file) == 0;
    if (check(transfer, stored ? 0 : -errno, "write the file") && length)
        receive_next(transfer, completion->buffer);
    else
        transfer->done = true;
}

static void receive_next(struct transfer *transfer, void *buffer)
{
    check(transfer, sheaf_post_read(transfer->socket, buffer, BUFFER_SIZE, on_read, transfer),
          "receive");
}

static void on_connection(struct sheaf_socket *listener, unsigned events, void *context)
{
    static char buffers[BUFFERS][BUFFER_SIZE]; /* any memory will do */
    struct transfer *transfer = context;
    if (!(events & SHEAF_READABLE) || sheaf_accept(listener, &transfer->socket) < 0)
        return;
    sheaf_close(listener);
    for (int i = 0; i < BUFFERS; i++)
        receive_next(transfer, buffers[i]);
}

static void start_receiving(struct transfer *transfer, const struct sheaf_endpoint *local)
{
    if (make_socket(transfer) && check(transfer, sheaf_bind(transfer->socket, local), "bind") &&
        check(transfer, sheaf_listen(transfer->socket, 1), "listen"))
        sheaf_socket_watch(transfer->socket, on_connection, transfer);
}

/* ---- Both ---- */

static bool open_link(struct transfer *transfer, const char *spec)
{
    struct sheaf_error error;
    if (!check(transfer, sheaf_loop_new(&transfer->loop), "make a loop") ||
        !check(transfer, sheaf_loop_new_stack(transfer->loop, NULL, &transfer->stack), "start"))
        return false;
    if (sheaf_link_open(transfer->stack, spec, &transfer->link, &error) < 0) {
        fprintf(stderr, "transfer: %s\n", error.text);
        transfer->failed = true;
    }
    return !transfer->failed;
}

static void finish(struct transfer *transfer)
{
    /* A reset keeps the peer from taking a part of the file for the whole. */
    if (transfer->failed)
        sheaf_abort(transfer->socket);
    else
        sheaf_close(transfer->socket);
    const uint64_t deadline = transfer->failed ? sheaf_now() + WAIT_TIMEOUT : SHEAF_NEVER;
    while (sheaf_stack_lingering(transfer->stack) && sheaf_link_is_up(transfer->link) &&
           sheaf_now() < deadline)
        run_once(transfer, deadline);

    struct sheaf_stats stats = {.size = sizeof stats};
    if (!transfer->failed && sheaf_stack_stats(transfer->stack, &stats) == 0)
        printf("sent %" PRIu64 ", received %" PRIu64 ", copied %" PRIu64 " bytes\n",
               stats.bytes_sent, stats.bytes_received, stats.bytes_copied);
}

int main(int argc, char **argv)
{
    struct sheaf_endpoint endpoint;
    const bool sending = argc == 5 && !strcmp(argv[1], "send");
    const bool receiving = argc == 5 && !strcmp(argv[1], "receive");
    if (!(sending || receiving) || sheaf_endpoint_parse(argv[3], &endpoint) < 0) {
        fputs("usage: transfer send|receive SPEC [ADDRESS]:PORT FILE\n", stderr);
        return 2;
    }

    struct transfer transfer = {0};
    if (open_link(&transfer, argv[2]))
        transfer.file = fopen(argv[4], sending ? "rb" : "wb");
    if (transfer.file) {
        (sending ? start_sending : start_receiving)(&transfer, &endpoint);
        while (!transfer.done)
            run_once(&transfer, SHEAF_NEVER);
        finish(&transfer);
        if (fclose(transfer.file) != 0 && !transfer.failed) {
            perror("transfer: cannot close the file");
            transfer.failed = true;
        }
    } else if (!transfer.failed) {
        check(&transfer, -errno, "open the file");
    }
    sheaf_loop_free(transfer.loop); /* and with it the stack, the link and its buffers */
    return transfer.failed;
}
