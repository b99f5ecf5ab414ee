#include "process/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "os/printable.h"
#include "process/log_queue.h"

#define LINE_SIZE (2 * sizeof(struct sheaf_error))

/* Enough for all the frontends of a switch to come and go. */
#define BURST_LINES 600
#define LINE_INTERVAL (10 * SECOND)

#define CAUSES_MAX 16
#define CAUSE_LIFETIME (60 * SECOND)

struct cause {
    char text[sizeof(struct sheaf_error)];
    uint64_t expires;
};

void log_message(const char *format, ...)
{
    char line[LINE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    make_printable(line);
    if (!log_queue_add(line))
        fprintf(stderr, "sheaf: %s\n", line);
}

void log_rate_limited(const char *format, ...)
{
    static uint64_t budget_used_until;
    static size_t suppressed;
    const uint64_t now = sheaf_now();
    if (budget_used_until > now + BURST_LINES * LINE_INTERVAL) {
        suppressed++;
        return;
    }
    budget_used_until = MAX(budget_used_until, now) + LINE_INTERVAL;
    char line[LINE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (suppressed)
        log_message("%s (%zu such lines were left out)", line, suppressed);
    else
        log_message("%s", line);
    suppressed = 0;
}

/* A new cause replaces the one that was seen longest ago. */
static bool is_new_cause(const char *text)
{
    static struct cause causes[CAUSES_MAX];
    const uint64_t now = sheaf_now();
    struct cause *oldest = causes;
    for (struct cause *cause = causes; cause < causes + CAUSES_MAX; cause++) {
        if (now < cause->expires && strncmp(cause->text, text, sizeof cause->text - 1) == 0) {
            cause->expires = now + CAUSE_LIFETIME;
            return false;
        }
        if (cause->expires < oldest->expires)
            oldest = cause;
    }
    snprintf(oldest->text, sizeof oldest->text, "%s", text);
    oldest->expires = now + CAUSE_LIFETIME;
    return true;
}

void log_once(const char *what, const char *cause)
{
    const bool lacks_descriptors = strstr(cause, strerror(EMFILE)) != NULL;
    if (is_new_cause(lacks_descriptors ? strerror(EMFILE) : cause))
        log_rate_limited("%s: %s%s", what, cause,
                         lacks_descriptors && !strstr(cause, "ulimit") ? "; raise 'ulimit -n'"
                                                                       : "");
}
