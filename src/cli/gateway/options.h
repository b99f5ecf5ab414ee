/* This module parses the command lines of `sheaf run` and `sheaf gateway`, which share most
 * options. */
#ifndef CLI_GATEWAY_OPTIONS_H
#define CLI_GATEWAY_OPTIONS_H

#include "cli/options.h"
#include "daemon/daemon.h"

struct gateway_options {
    struct daemon_options daemon;
    char **command;  /* of `sheaf run` */
    bool help;       /* it was printed, so there is nothing more to do */
    bool has_failed; /* for a cause that is not wrong usage */

    /* What `daemon` points to. */
    struct rules *rules;
    struct tap_names taps;
    struct link_specs links;
};

/*
 * `runs_command` is set for `sheaf run`, and `usage` opens its --help. Errors are written to
 * stderr. Free the options whatever this returns.
 */
enum status gateway_options_parse(struct gateway_options *options, int count, char **words,
                                  bool runs_command, const char *usage);
void gateway_options_free(struct gateway_options *options);

#endif
