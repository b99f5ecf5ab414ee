/* Why something could not be opened, as one line for a person. */
#include "os/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "os/printable.h"

int error_set(struct failure *failure, int error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(failure->text, sizeof failure->text, format, arguments);
    va_end(arguments);
    make_printable(failure->text);
    return error;
}
