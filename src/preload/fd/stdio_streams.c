#include "preload/fd/stdio_streams.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>
#include <wchar.h>

#include "preload/fd/table.h"
#include "preload/memory/heap.h"
#include "preload/thread/entry.h"

#define STANDARD_COUNT 3

/* While a socket is on a standard descriptor, a stream of ours takes the place of libc's. */
static struct standard {
    FILE *original;
    FILE *replacement;
} standards[STANDARD_COUNT];

static FILE **const variables[STANDARD_COUNT] = {&stdin, &stdout, &stderr};
static atomic_bool any_stream;

static int fd_of(void *cookie)
{
    return (int)(intptr_t)cookie;
}

static ssize_t stream_read(void *cookie, char *data, size_t size)
{
    return read(fd_of(cookie), data, size);
}

/* stdio takes a short count for a failure. */
static ssize_t stream_write(void *cookie, const char *data, size_t size)
{
    size_t done = 0;
    for (ssize_t count;
         done < size && (count = write(fd_of(cookie), data + done, size - done)) > 0;)
        done += (size_t)count;
    return (ssize_t)done;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): libc sets its type */
static int stream_seek(void *cookie, off_t *offset, int whence)
{
    (void)cookie;
    (void)offset;
    (void)whence;
    return (int)libc_result(-ESPIPE);
}

/* fclose() has detached the socket from the descriptor by now. */
static int stream_close(void *cookie)
{
    return close(fd_of(cookie));
}

static FILE *open_stream(int fd, const char *mode)
{
    const cookie_io_functions_t functions = {stream_read, stream_write, stream_seek, stream_close};
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is never followed */
    FILE *stream = fopencookie((void *)(intptr_t)fd, mode, functions);
    if (!stream)
        return NULL;
    stream->_fileno = fd;      /* for fileno() */
    stream->_wide_data = NULL; /* else it is a wild pointer, which freopen() follows */
    any_stream = true;
    return stream;
}

static bool may_become_ours(int fd)
{
    const int saved = errno;
    struct sockaddr_storage peer;
    socklen_t length = sizeof(int);
    int family = AF_UNSPEC;
    REAL(getsockopt)(fd, SOL_SOCKET, SO_DOMAIN, &family, &length);
    length = sizeof peer;
    const bool may = (family == AF_INET || family == AF_INET6) &&
                     REAL(getpeername)(fd, (struct sockaddr *)&peer, &length) < 0;
    errno = saved;
    return may;
}

EXPORT FILE *fdopen(int fd, const char *mode)
{
    return descriptor_is_socket(fd) || may_become_ours(fd) ? open_stream(fd, mode)
                                                           : REAL(fdopen)(fd, mode);
}

/* To the program both are one stream, so buffered data must move from one to the other. */
static void move_buffered_data(FILE *from, FILE *to)
{
    if (__fpending(from))
        (void)fwrite(from->_IO_write_base, 1, __fpending(from), to);
    for (const char *at = from->_IO_read_end; __freading(from) && at > from->_IO_read_ptr;)
        ungetc((unsigned char)*--at, to);
    __fpurge(from);
}

static FILE *open_replacement(int fd, FILE *original)
{
    FILE *stream = open_stream(fd, fd == STDIN_FILENO ? "r" : "w");
    if (stream && (fd == STDERR_FILENO || __fbufsize(original) == 1))
        setvbuf(stream, NULL, _IONBF, 0);
    else if (stream && __flbf(original))
        setvbuf(stream, NULL, _IOLBF, 0);
    return stream;
}

void stdio_update_standard(int fd)
{
    if ((unsigned)fd >= STANDARD_COUNT)
        return;
    struct standard *standard = &standards[fd];
    FILE *const current = *variables[fd];
    const bool is_replaced = current == standard->replacement;
    if (is_replaced == descriptor_is_socket(fd) || thread_is_vfork_child() ||
        current->_fileno != fd || fwide(current, 0) > 0)
        return;
    if (!is_replaced)
        standard->original = current;
    if (!standard->replacement && !(standard->replacement = open_replacement(fd, current)))
        return;
    *variables[fd] = is_replaced ? standard->original : standard->replacement;
    /* A thread that holds it may be asleep in a read. */
    if (ftrylockfile(current) == 0) {
        move_buffered_data(current, *variables[fd]);
        funlockfile(current);
    }
}

/* This is exit()'s own flush. fflush() would wait for any thread that is blocked in a read. */
void stdio_flush(void)
{
    if (any_stream)
        fcloseall();
}

/* Returns libc's stream for a replacement, since programs may name stdout after closing it. */
static FILE *restore_standard_stream(FILE *stream)
{
    for (size_t fd = 0; fd < STANDARD_COUNT; fd++) {
        if (stream && stream == standards[fd].replacement) {
            *variables[fd] = standards[fd].original;
            return standards[fd].original;
        }
    }
    return stream;
}

static int fileno_keeping_errno(FILE *stream)
{
    const int saved = errno;
    const int fd = fileno(stream);
    errno = saved;
    return fd;
}

/* libc is about to close the stream's descriptor, perhaps without calling our close(). */
static void detach_descriptor(FILE *stream)
{
    const int fd = stream ? fileno_keeping_errno(stream) : -1;
    if (!descriptor_is_known(fd) || preload_is_inside() || thread_is_vfork_child())
        return;
    preload_enter();
    file_release(descriptor_detach(fd));
    preload_leave();
}

EXPORT int fclose(FILE *stream)
{
    if (!descriptors_end())
        return REAL(fclose)(stream);
    const bool is_ours = descriptor_is_known(fileno_keeping_errno(stream));
    FILE *const closed = restore_standard_stream(stream);
    if (!is_ours && closed == stream)
        return REAL(fclose)(stream);
    const int flushed = fflush(stream);
    detach_descriptor(stream);
    return REAL(fclose)(closed) | flushed;
}

static FILE *ready_to_reopen(FILE *stream)
{
    FILE *const reopened = restore_standard_stream(stream);
    if (reopened != stream || descriptor_is_socket(stream->_fileno))
        fflush(stream);
    detach_descriptor(stream);
    return reopened;
}

EXPORT FILE *freopen(const char *path, const char *mode, FILE *stream)
{
    return REAL(freopen)(path, mode, ready_to_reopen(stream));
}

EXPORT_ALIAS(freopen64, freopen);

__attribute__((format(printf, 2, 0))) static int print_to(int fd, const char *format,
                                                          va_list arguments)
{
    char *text = NULL;
    const int length = vasprintf(&text, format, arguments);
    if (length < 0)
        return -1;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is never followed */
    const ssize_t written = stream_write((void *)(intptr_t)fd, text, (size_t)length);
    __real_free(text);
    return written == length ? length : -1;
}

int __vdprintf_chk(int fd, int level, const char *format, va_list arguments);
int __dprintf_chk(int fd, int level, const char *format, ...);

EXPORT int vdprintf(int fd, const char *format, va_list arguments)
{
    return descriptor_is_socket(fd) ? print_to(fd, format, arguments)
                                    : REAL(vdprintf)(fd, format, arguments);
}

EXPORT int __vdprintf_chk(int fd, int level, const char *format, va_list arguments)
{
    return descriptor_is_socket(fd) ? print_to(fd, format, arguments)
                                    : REAL(__vdprintf_chk)(fd, level, format, arguments);
}

EXPORT int dprintf(int fd, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const int result = vdprintf(fd, format, arguments);
    va_end(arguments);
    return result;
}

EXPORT int __dprintf_chk(int fd, int level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const int result = __vdprintf_chk(fd, level, format, arguments);
    va_end(arguments);
    return result;
}
