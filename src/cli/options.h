/* The parts of a command line that subcommands share. On failure, each fills `error`. */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include "process/log.h"

#define LINKS_MAX 16

struct link_specs {
    const char *items[LINKS_MAX];
    size_t count;
};

enum number_kind {
    NUMBER_WHOLE,
    NUMBER_SECONDS, /* may have a fraction; the value is in nanoseconds */
    NUMBER_BYTES,   /* K, M, G and T are powers of 1024 */
    NUMBER_RATE,    /* K, M, G and T are powers of 1000 */
};

struct number_rule {
    const char *name;
    enum number_kind kind;
    uint64_t least;
    uint64_t most;
    const char *wanted; /* the range in words */
};

bool number_read(const char *text, const struct number_rule *rule, uint64_t *value,
                 struct sheaf_error *error);
bool port_read(const char *text, uint16_t *port, struct sheaf_error *error);

struct word {
    char text[64];
};

/* `text` without the spaces around it; empty if it is too long. */
struct word text_word(const char *text);

/* A numeric address. A link-local one needs `links` to be a single link. */
bool options_read_host(const char *text, const struct link_specs *links,
                       struct sheaf_address *address, struct sheaf_error *error);

bool link_specs_add(struct link_specs *links, const char *spec, struct sheaf_error *error);
bool link_specs_require(const struct link_specs *links, struct sheaf_error *error);

/* Explains the '?' or ':' that getopt_long() just returned for the subcommand in `words`. */
bool arguments_refuse(int option, const char *letters, char *const *words,
                      struct sheaf_error *error);

/* Prints `usage`, then how to write a link. */
enum status arguments_help(const char *usage);

#endif
