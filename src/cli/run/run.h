/* `sheaf run` runs a command in a network namespace of its own, behind the gateway. */
#ifndef CLI_RUN_RUN_H
#define CLI_RUN_RUN_H

/* Returns the exit status, which is the command's once that has started. */
int run_command(int count, char **words);

#endif
