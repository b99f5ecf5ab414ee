/*
 * Lets a program run that was built with GCC's AddressSanitizer, which would refuse to start behind
 * a preloaded library. That check guards its malloc(), which we do not replace.
 */
#include "preload/libc.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the sanitizer looks for this name */
const char *__asan_default_options(void);

EXPORT __attribute__((no_sanitize("address"))) const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
/* NOLINTEND(bugprone-reserved-identifier) */
