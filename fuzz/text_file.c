/* A file of rules or routes: its lines come out clean, or one printable line says why not. */
#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "config/text.h"

static void require(bool condition)
{
    if (!condition)
        abort();
}

/* It refuses any line with an exclamation mark. */
static int check_line(char *line, void *context, struct sheaf_error *cause)
{
    const size_t length = strlen(line);
    (void)context;
    require(length <= TEXT_LINE_MAX && !strpbrk(line, "#\t\r\n"));
    require(length == 0 || (line[0] != ' ' && line[length - 1] != ' '));
    return strchr(line, '!') ? error_set(cause, -EINVAL, "it is loud; calm it") : 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct sheaf_error cause;
    size_t number;
    FILE *file = size ? fmemopen((void *)data, size, "r") : NULL;
    if (!file)
        return 0;
    const int result = text_read_file(file, check_line, NULL, &number, &cause);
    (void)fclose(file);
    if (result == 0)
        return 0;
    require(result == -EINVAL && number >= 1 && number <= size && strstr(cause.text, "; "));
    for (const char *at = cause.text; *at; at++)
        require((unsigned char)*at >= ' ' && *at != 0x7f);
    return 0;
}
