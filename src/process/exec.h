/* This module replaces the process with the user's command, as a shell's exec does. */
#ifndef PROCESS_EXEC_H
#define PROCESS_EXEC_H

/* The exit statuses that a shell would give. */
#define STATUS_CANNOT_RUN 126
#define STATUS_NOT_FOUND 127

/* If it fails, it explains why and exits with one of those. */
_Noreturn void exec_or_exit(char **words);

#endif
