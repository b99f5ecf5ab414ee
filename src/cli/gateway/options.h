/* This module parses the command lines of `sheaf run` and `sheaf gateway`, which share most
 * options. */
#ifndef CLI_GATEWAY_OPTIONS_H
#define CLI_GATEWAY_OPTIONS_H

#include "daemon/daemon.h"

typedef int command_runner(struct daemon_options *daemon, char **command);

/*
 * Parses the words, and returns the exit status of `run`, or of the daemon if that is NULL. Only
 * with `run` do the words end in a command. `usage` opens the --help.
 */
int gateway_options_run(int count, char **words, const char *usage, command_runner *run);

#endif
