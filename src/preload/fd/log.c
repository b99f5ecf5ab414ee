#include "preload/fd/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/error.h"
#include "preload/fd/table.h"
#include "preload/libc.h"

#define LINES_REMEMBERED 8

static struct sheaf_error *captured;

void log_capture(struct sheaf_error *line)
{
    captured = line;
}

static bool is_repeated(const char *line)
{
    static _Atomic uint64_t digests[LINES_REMEMBERED];
    static atomic_uint count;
    uint64_t digest = (uint64_t)getpid();
    for (; *line; line++)
        digest = digest * 131 + (unsigned char)*line;
    for (size_t i = 0; i < LINES_REMEMBERED; i++) {
        if (digests[i] == digest)
            return true;
    }
    digests[count++ % LINES_REMEMBERED] = digest;
    return false;
}

int log_error(int result, const char *format, ...)
{
    const int saved = errno;
    struct sheaf_error error;
    char line[sizeof error.text + 1];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (captured)
        return error_set(captured, result, "%s", line);
    error_set(&error, result, "sheaf: %.32s: %s", program_invocation_short_name, line);
    /* If stderr is one of Sheaf's sockets, the line would spoil its stream. */
    if (descriptor_kind(STDERR_FILENO) == DESCRIPTOR_KERNEL && !is_repeated(error.text)) {
        const int length = snprintf(line, sizeof line, "%s\n", error.text);
        /* Unlike write(), this is no cancellation point. */
        REAL(syscall)(SYS_write, STDERR_FILENO, line, (size_t)length);
    }
    errno = saved;
    return result;
}
