/* What the cases share, and the program that runs them. */
#include "fixture.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

static struct in_addr far_address;
static struct ends current;

static struct sockaddr_in address_of(int fd)
{
    struct sockaddr_in address = {0};
    assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}), 0);
    return address;
}

static int bound_socket(int type, struct in_addr host)
{
    const struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = host};
    const int fd = socket(AF_INET, type, 0);
    assert_int_equal(bind(fd, (const struct sockaddr *)&address, sizeof address), 0);
    return fd;
}

static void connect_to(int fd, int other)
{
    const struct sockaddr_in address = address_of(other);
    assert_int_equal(connect(fd, (const struct sockaddr *)&address, sizeof address), 0);
}

int open_stream(void **state)
{
    const int listener = bound_socket(SOCK_STREAM, far_address);
    assert_int_equal(listen(listener, 1), 0);
    current.near = socket(AF_INET, SOCK_STREAM, 0);
    connect_to(current.near, listener);
    current.far = accept(listener, NULL, NULL);
    *state = &current;
    return close(listener);
}

int open_datagrams(void **state)
{
    current.far = bound_socket(SOCK_DGRAM, far_address);
    current.near = socket(AF_INET, SOCK_DGRAM, 0);
    connect_to(current.near, current.far);
    connect_to(current.far, current.near);
    *state = &current;
    return 0;
}

int close_ends(void **state)
{
    const struct ends *ends = *state;
    close(ends->near);
    close(ends->far);
    return 0;
}

int listen_beside(const struct ends *ends)
{
    const int fd = bound_socket(SOCK_STREAM, address_of(ends->near).sin_addr);
    assert_int_equal(listen(fd, 1), 0);
    return fd;
}

struct aiocb block_for(int fd, int opcode, const void *buffer, size_t length)
{
    return (struct aiocb){.aio_fildes = fd,
                          .aio_lio_opcode = opcode,
                          .aio_buf = (void *)buffer,
                          .aio_nbytes = length,
                          .aio_sigevent.sigev_notify = SIGEV_NONE};
}

void start(struct aiocb *block)
{
    assert_int_equal(block->aio_lio_opcode == LIO_READ ? aio_read(block) : aio_write(block), 0);
}

ssize_t wait_for_result(struct aiocb *block)
{
    const struct aiocb *const list[] = {block};
    while (aio_error(block) == EINPROGRESS)
        assert_true(aio_suspend(list, 1, NULL) == 0 || errno == EINTR);
    const int error = aio_error(block);
    const ssize_t count = aio_return(block);
    assert_true(error ? count == -1 : count >= 0);
    return error ? -error : count;
}

void send_text(int fd, const char *text)
{
    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
}

void expect_text(int fd, const char *text)
{
    char heard[64] = "";
    assert_int_equal(recv(fd, heard, strlen(text), MSG_WAITALL), strlen(text));
    assert_string_equal(heard, text);
}

static uint8_t pattern_at(size_t offset)
{
    return (uint8_t)(offset * 2654435761U >> 16U);
}

uint8_t *pattern_new(size_t length)
{
    uint8_t *bytes = malloc(length);
    assert_non_null(bytes);
    for (size_t i = 0; i < length; i++)
        bytes[i] = pattern_at(i);
    return bytes;
}

void expect_pattern(int fd, size_t from, size_t to)
{
    static uint8_t heard[64 * KIB];
    while (from < to) {
        const ssize_t got = read(fd, heard, MIN(sizeof heard, to - from));
        assert_true(got > 0);
        for (ssize_t i = 0; i < got; i++, from++) {
            if (heard[i] != pattern_at(from))
                fail_msg("byte %zu is wrong", from);
        }
    }
}

int main(int argc, char **argv)
{
    if (argc != 3 || inet_pton(AF_INET, argv[1], &far_address) != 1) {
        fprintf(stderr, "usage: aio_cases FAR_ADDRESS kernel|sheaf\n");
        return 2;
    }
    /* Only a connection through the TAP device has two different addresses. */
    const bool on_sheaf = strcmp(argv[2], "sheaf") == 0;
    void *state = NULL;
    open_stream(&state);
    assert_int_equal(address_of(current.near).sin_addr.s_addr != far_address.s_addr, on_sheaf);
    close_ends(&state);
    return run_requests() + run_waiting() + (on_sheaf ? run_beyond_glibc() : 0) > 0;
}
