/* The agent's commands that send and check numbered bytes: each depends on its offset. */
#include <aio.h>
#include <errno.h>
#include <poll.h>
#include <stdint.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "agent.h"

#define BLOCK_SIZE 30011 /* a prime, so that blocks end anywhere in a ring */

typedef ssize_t transfer_function(int fd, void *block, size_t size);

static void fill(uint8_t *block, uint64_t offset, size_t size)
{
    for (size_t i = 0; i < size; i++)
        block[i] = (uint8_t)((offset + i) * (offset + i + 1) * 0x9e3779b97f4a7c15U >> 56);
}

static ssize_t plain_write(int fd, void *block, size_t size)
{
    return write(fd, block, size);
}

static ssize_t read_after_poll(int fd, void *block, size_t size)
{
    if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, -1) != 1)
        return -1;
    return recv(fd, block, size, MSG_DONTWAIT);
}

/* Edge-triggered, in a set that lasts as long as the process. */
static ssize_t read_with_epoll(int fd, void *block, size_t size)
{
    static int set = -1;
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    if (set < 0) {
        set = epoll_create1(EPOLL_CLOEXEC);
        if (epoll_ctl(set, EPOLL_CTL_ADD, fd, &event) != 0)
            return -1;
    }
    for (;;) {
        const ssize_t count = recv(fd, block, size, MSG_DONTWAIT);
        if (count >= 0 || errno != EAGAIN)
            return count;
        /* SIGCONT interrupts it. */
        if (epoll_wait(set, &event, 1, -1) < 0 && errno != EINTR)
            return -1;
    }
}

static ssize_t with_aio(int (*start)(struct aiocb *), int fd, void *block, size_t size)
{
    struct aiocb request = {.aio_fildes = fd,
                            .aio_buf = block,
                            .aio_nbytes = size,
                            .aio_sigevent.sigev_notify = SIGEV_NONE};
    const struct aiocb *const list[] = {&request};
    if (start(&request) != 0)
        return -1;
    while (aio_error(&request) == EINPROGRESS)
        aio_suspend(list, 1, NULL);
    errno = aio_error(&request);
    return aio_return(&request);
}

static ssize_t read_with_aio(int fd, void *block, size_t size)
{
    return with_aio(aio_read, fd, block, size);
}

static ssize_t write_with_aio(int fd, void *block, size_t size)
{
    return with_aio(aio_write, fd, block, size);
}

static size_t next_size(long left)
{
    return left < BLOCK_SIZE ? (size_t)left : BLOCK_SIZE;
}

/* FD OFFSET COUNT write|aio */
static long do_send(char *const *words)
{
    transfer_function *const transfer = strcmp(words[3], "aio") == 0 ? write_with_aio : plain_write;
    const long offset = long_of(words[1]);
    const long total = long_of(words[2]);
    for (long done = 0; done < total;) {
        uint8_t block[BLOCK_SIZE];
        const size_t size = next_size(total - done);
        fill(block, (uint64_t)(offset + done), size);
        const ssize_t count = transfer(int_of(words[0]), block, size);
        if (count < 0)
            return -1;
        done += count;
    }
    return total;
}

/* FD OFFSET COUNT read|poll|epoll|aio. The end of the stream stops it early. */
static long do_receive(char *const *words)
{
    transfer_function *const transfer = strcmp(words[3], "aio") == 0     ? read_with_aio
                                        : strcmp(words[3], "poll") == 0  ? read_after_poll
                                        : strcmp(words[3], "epoll") == 0 ? read_with_epoll
                                                                         : read;
    const long offset = long_of(words[1]);
    const long total = long_of(words[2]);
    for (long done = 0; done < total;) {
        uint8_t block[BLOCK_SIZE];
        uint8_t expected[BLOCK_SIZE];
        const ssize_t count = transfer(int_of(words[0]), block, next_size(total - done));
        if (count <= 0)
            return count < 0 ? -1 : done;
        fill(expected, (uint64_t)(offset + done), (size_t)count);
        if (memcmp(block, expected, (size_t)count) != 0) {
            errno = EBADMSG;
            return -1;
        }
        done += count;
    }
    return total;
}

const struct command transfer_commands[] = {
    {"send", do_send},
    {"receive", do_receive},
    {NULL, NULL},
};
