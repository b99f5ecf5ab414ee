/*
 * Parses the command line of a subcommand from a table of its options, and prints --help from the
 * same table. On failure, each function fills `error`.
 */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include "config/number.h"
#include "config/spec.h"
#include "config/text.h"
#include "process/log.h"

#define OPTIONS_MAX 96 /* rows of one table */

/* One use of an option, as its reader gets it. */
struct given_option {
    const struct command_option *option;
    const char *value; /* NULL if the option takes none */
    void *context;     /* the command line's */
    struct sheaf_error *error;
};

/*
 * One row of a table. A row with only `help` is a heading. A row that repeats an earlier row's
 * letter is another name for that option. -h and --help are added to every table.
 */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): rows rely on this order. */
struct command_option {
    char letter; /* or 0 */
    const char *name;
    const char *value; /* what --help calls the value; NULL if the option takes none */
    const char *help;  /* a sentence; NULL leaves the option out of --help */

    /* Each of these that is set is filled or called, in this order. */
    bool *given;
    const char **text;
    uint64_t *number;
    struct link_specs *links;
    bool (*read)(const struct given_option *given);

    void *into;              /* where `read` stores the value, if several rows share it */
    struct number_rule rule; /* of `number`; without a name, it is called as the option is */
    bool is_late;            /* left to options_parse_late(), since it depends on other options */
};

#define LINK_OPTION(specs)                                                                \
    {                                                                                     \
        0, "link", "SPEC", "Use this link. Repeat the option for more.", .links = (specs) \
    }

struct command_line {
    const char *usage;  /* --help prints it before the options */
    const char *footer; /* and this after them; may be NULL */
    const struct command_option *options;
    size_t option_count;
    bool runs_command; /* the options end at the first operand, since the rest are a command's */
    void *context;

    /* Set by options_parse(). */
    bool help;       /* it was printed, so there is nothing more to do */
    char **operands; /* they end with NULL */
    int operand_count;
};

/* A footer that says how to write a link. */
extern const char link_help[];

/* `words` starts with the subcommand's name. Its operands are moved to its end. */
bool options_parse(struct command_line *line, int count, char **words, struct sheaf_error *error);

/* A second pass over the same words, for the rows with `is_late`. */
bool options_parse_late(struct command_line *line, int count, char **words,
                        struct sheaf_error *error);

/* For a subcommand that ends after parsing: prints the error, unless it only showed its help. */
enum status options_exit_status(const struct sheaf_error *error);

/* A numeric address. A link-local one needs `links` to be a single link. */
bool options_read_host(const char *text, const struct link_specs *links,
                       struct sheaf_address *address, struct sheaf_error *error);

bool link_specs_add(struct link_specs *links, const char *spec, struct sheaf_error *error);
bool link_specs_require(const struct link_specs *links, struct sheaf_error *error);

#endif
