/*
 * Sends a file to ADDRESS with aio_write(), from two buffers of 256 KiB in turn. WAY says what else
 * happens: "plain"; "mmap", "mmap64", "munmap" or "mremap" before every write; or "leave", which
 * returns from main() with a read pending on its variables, and the last write unacknowledged.
 *
 * It also maps memory before any constructor has run, as an allocator may.
 */
#include <aio.h>
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define BLOCK_SIZE (256 << 10)
#define PAGE 4096

static void check(bool succeeded, const char *action)
{
    if (!succeeded) {
        perror(action);
        _exit(1);
    }
}

static void *map_page(void)
{
    return mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void map_before_constructors(void)
{
    check(munmap(map_page(), PAGE) == 0, "mapping early");
}

__attribute__((section(".preinit_array"),
               used)) static void (*early)(void) = map_before_constructors;

static void change_mappings(const char *way, char **pages)
{
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    if (strcmp(way, "mmap") == 0)
        check(mmap(*pages, PAGE, PROT_READ, flags, -1, 0) == *pages, way);
    if (strcmp(way, "mmap64") == 0)
        check(mmap64(*pages, PAGE, PROT_READ, flags, -1, 0) == *pages, way);
    if (strcmp(way, "munmap") == 0)
        check(munmap(*pages, PAGE) == 0, way);
    if (strcmp(way, "mremap") == 0)
        check(mremap(*pages, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, *pages + PAGE) ==
                  *pages + PAGE,
              way);
    *pages += PAGE;
}

static void await(struct aiocb *write)
{
    while (aio_error(write) == EINPROGRESS)
        aio_suspend((const struct aiocb *const[]){write}, 1, NULL);
    errno = aio_error(write);
    check(aio_return(write) == (ssize_t)write->aio_nbytes, "write");
}

int main(int argc, char **argv)
{
    static char buffers[2][BLOCK_SIZE];
    static struct aiocb writes[2];
    check(argc == 5, "usage: aio_sender ADDRESS PORT FILE WAY");
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)strtoul(argv[2], NULL, 10))};
    const int file = open(argv[3], O_RDONLY);
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    char *pages = mmap(NULL, 1024 * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check(inet_pton(AF_INET, argv[1], &address.sin_addr) == 1, argv[1]);
    check(connect(fd, (const struct sockaddr *)&address, sizeof address) == 0, "connect");

    for (size_t turn = 0;; turn = 1 - turn) {
        await(&writes[turn]);
        const ssize_t length = read(file, buffers[turn], BLOCK_SIZE);
        check(length >= 0, argv[3]);
        if (length == 0)
            break;
        change_mappings(argv[4], &pages);
        writes[turn] = (struct aiocb){
            .aio_fildes = fd, .aio_buf = buffers[turn], .aio_nbytes = (size_t)length};
        check(aio_write(&writes[turn]) == 0, "aio_write");
    }
    await(&writes[0]);
    await(&writes[1]);
    if (strcmp(argv[4], "leave") != 0)
        return 0;

    static char last[32 << 20];
    char answer[1 << 16];
    struct aiocb pending = {.aio_fildes = fd, .aio_buf = answer, .aio_nbytes = sizeof answer};
    writes[0] = (struct aiocb){.aio_fildes = fd, .aio_buf = last, .aio_nbytes = sizeof last};
    check(aio_read(&pending) == 0 && aio_write(&writes[0]) == 0, "the last requests");
    return 0;
}
