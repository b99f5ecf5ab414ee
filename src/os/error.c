#include "os/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "os/printable.h"

__attribute__((format(printf, 2, 0))) static void set_text(struct sheaf_error *error,
                                                           const char *format, va_list arguments)
{
    (void)vsnprintf(error->text, sizeof error->text, format, arguments);
    make_printable(error->text);
}

int error_set(struct sheaf_error *error, int result, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    set_text(error, format, arguments);
    va_end(arguments);
    return result;
}

int error_out_of_resources(struct sheaf_error *error, int result, const char *action)
{
    return error_set(error, result, "cannot %s: %s; check the limits in 'ulimit -a'", action,
                     strerror(-result));
}

bool fail_with(struct sheaf_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!error_is_set(error))
        set_text(error, format, arguments);
    va_end(arguments);
    return false;
}
