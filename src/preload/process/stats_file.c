/*
 * By its end a program may be unable to open the file, having changed its user or its root folder.
 * So each program opens the file at its start, or inherits it from one that could.
 */
#include "preload/process/stats_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"
#include "preload/fd/lasting.h"
#include "preload/fd/log.h"
#include "preload/launch/settings.h"
#include "preload/thread/drive.h"

struct text {
    size_t length;
    char bytes[32 * KIB];
};

static struct stat as_written;

__attribute__((format(printf, 2, 3))) static void append(struct text *text, const char *format, ...)
{
    const size_t room = sizeof text->bytes - text->length;
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(text->bytes + text->length, room, format, arguments);
    va_end(arguments);
    text->length += MIN((size_t)length, room);
}

/* It makes one write, so that a reader never finds part of an update. */
static bool print_to(int fd)
{
    static struct text text;
    struct sheaf_stats stats = {.size = sizeof stats};
    sheaf_stack_stats(process_stack, &stats);
    text.length = 0;
    append(&text,
           "{\"bytes_sent\": %" PRIu64 ", \"bytes_received\": %" PRIu64
           ", \"bytes_copied\": %" PRIu64 ", \"bytes_placed\": %" PRIu64 ",\n \"counters\": {",
           stats.bytes_sent, stats.bytes_received, stats.bytes_copied, stats.bytes_placed);
    uint64_t value = 0;
    const char *name = NULL;
    for (size_t i = 0; (name = sheaf_stack_counter(process_stack, i, &value)); i++)
        append(&text, "%s\n  \"%s\": %" PRIu64, i ? "," : "", name, value);
    append(&text, "}}\n");
    /* Pad over the old text, which can be longer: a count of bytes falls when a send fails. */
    while (text.length < MIN((size_t)as_written.st_size, sizeof text.bytes - 1))
        append(&text, "\n");
    const ssize_t count = fd == lasting_fd ? pwrite(fd, text.bytes, text.length, 0)
                                           : write(fd, text.bytes, text.length);
    return count == (ssize_t)text.length;
}

/* A pipe is not held, since its reader would wait for every process of the run. */
__attribute__((constructor)) static void open_early(void)
{
    const struct settings *settings = settings_get();
    struct stat status;
    if (!settings->spec_count || !*settings->stats_path)
        return;
    const bool is_regular = stat(settings->stats_path, &status) == 0 && S_ISREG(status.st_mode);
    lasting_fd_set(is_regular ? open(settings->stats_path, O_WRONLY | O_CLOEXEC) : -1);
}

/* The path comes first, in case the file has been replaced. */
static int open_file(int flags)
{
    const char *path = settings_get()->stats_path;
    struct stat status;
    const int fd = open(path, O_WRONLY | O_CLOEXEC | (flags & ~O_CREAT));
    if (fd >= 0)
        return fd;
    if (fstat(lasting_fd, &status) == 0 && status.st_nlink)
        return flags & O_TRUNC && ftruncate(lasting_fd, 0) < 0 ? -1 : lasting_fd;
    return open(path, O_WRONLY | O_CLOEXEC | flags, 0666);
}

static void close_file(int fd)
{
    if (fd != lasting_fd)
        close(fd);
}

void stats_file_write(void)
{
    const char *path = settings_get()->stats_path;
    if (!*path)
        return;
    as_written = (struct stat){0};
    const int fd = open_file(O_CREAT | O_TRUNC);
    if (fd < 0 || !print_to(fd) || fstat(fd, &as_written) < 0)
        log_error(0, "cannot write the --stats file %s; check its folder and the disk space", path);
    close_file(fd);
}

void stats_file_update(void)
{
    const int fd = S_ISREG(as_written.st_mode) ? open_file(O_NONBLOCK) : -1;
    struct stat now;
    if (fd < 0)
        return;
    if (fstat(fd, &now) == 0 && now.st_dev == as_written.st_dev &&
        now.st_ino == as_written.st_ino && now.st_mtim.tv_sec == as_written.st_mtim.tv_sec &&
        now.st_mtim.tv_nsec == as_written.st_mtim.tv_nsec)
        print_to(fd);
    close_file(fd);
}
