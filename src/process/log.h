/* Exit statuses, and lines for the user that stay one line whatever they quote. */
#ifndef PROCESS_LOG_H
#define PROCESS_LOG_H

#include <sheaf/host.h>

enum status {
    STATUS_DONE,
    STATUS_FAILED,
    STATUS_USAGE,
};

/* Writes one line to stderr. */
__attribute__((format(printf, 1, 2))) void log_message(const char *format, ...);

/*
 * For a line that a peer can cause at will, as Linux's printk_ratelimit(). After a burst, there is
 * one such line in ten seconds, and it says how many were left out.
 */
__attribute__((format(printf, 1, 2))) void log_rate_limited(const char *format, ...);

/*
 * For a trouble that recurs with every retry. It is told once for each `cause`, and again only
 * after a minute without it. All ways of running out of descriptors are one cause.
 */
void log_once(const char *what, const char *cause);

/* Hands complain()'s lines to `take`, without prefix or end. NULL brings stderr back. */
void log_redirect(void (*take)(void *context, const char *line), void *context);

/* Notes why something failed, unless `error` holds an earlier cause. Returns false. */
__attribute__((format(printf, 2, 3))) bool fail_with(struct sheaf_error *error, const char *format,
                                                     ...);

static inline bool error_is_set(const struct sheaf_error *error)
{
    return error->text[0] != '\0';
}

#endif
