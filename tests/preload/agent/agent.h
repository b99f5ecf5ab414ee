/*
 * A program that makes the calls that a test tells it to, one at a time. tests/system/agents.py is
 * the other side. Each process connects to the test's Unix socket, so children take commands too.
 */
#ifndef SHEAF_TESTS_AGENT_H
#define SHEAF_TESTS_AGENT_H

#include <stdlib.h>

/* Takes the words after the command's name. Returns a result, or -1 with errno set. */
typedef long command_function(char *const *words);

struct command {
    const char *name;
    command_function *run;
};

/* Each list ends with a NULL name. */
extern const struct command socket_commands[];
extern const struct command transfer_commands[];
extern const struct command process_commands[];

extern char *control_path;

/* Takes commands on a new connection until the test closes it. A child of fork() calls it too. */
_Noreturn void serve(void);

static inline long long_of(const char *word)
{
    return strtol(word, NULL, 10);
}

static inline int int_of(const char *word)
{
    return (int)long_of(word);
}

#endif
