/* Reads a file of rules, whichever editor saved it. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "config/text.h"
#include "gateway/policy/rules.h"

static int allow_line(char *line, void *rules, struct sheaf_error *cause)
{
    return rules_allow(rules, line, cause);
}

static int explain_unreadable(struct sheaf_error *error, const char *path, int result)
{
    return error_set(error, -result, "cannot read rules from %.300s: %s; check the path", path,
                     strerror(result));
}

int rules_allow_file(struct rules *rules, const char *path, struct sheaf_error *error)
{
    struct sheaf_error cause;
    size_t number;
    FILE *file = fopen(path, "re");
    if (!file)
        return explain_unreadable(error, path, errno);
    rules_allow_nothing_else(rules);
    const int result = text_read_file(file, allow_line, rules, &number, &cause);
    (void)fclose(file);
    if (result < 0 && !number)
        return explain_unreadable(error, path, -result);
    return result < 0 ? error_set(error, result, "%.200s:%zu: %s", path, number, cause.text) : 0;
}
