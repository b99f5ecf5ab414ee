/* Declares the subcommands. Each takes its words, starting with its name, and returns its status.
 */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include "cli/options.h"

enum status exec_command(int count, char **words);
enum status gateway_command(int count, char **words);
enum status nc_command(int count, char **words);
enum status perf_command(int count, char **words);
enum status stat_command(int count, char **words);
enum status switch_command(int count, char **words);

/* Once the user's command has started, the status is that command's. */
int run_command(int count, char **words);

/* Whether the path ends in `pasta` or `slirp4netns`. If so, it is compat_command()'s first word. */
bool compat_has(const char *path);
enum status compat_command(int count, char **words);

/* The first steps of nc_command() and perf_command(). */
struct nc_options;
struct perf_options;
bool nc_parse(int count, char **words, struct nc_options *options, struct sheaf_error *error);
bool perf_parse(int count, char **words, struct perf_options *options, struct sheaf_error *error);

#endif
