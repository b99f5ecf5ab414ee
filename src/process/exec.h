/* Runs the user's program in place of this one. */
#ifndef PROCESS_EXEC_H
#define PROCESS_EXEC_H

/* As a shell's. */
#define STATUS_CANNOT_RUN 126
#define STATUS_NOT_FOUND 127

/* Ends with one of those if it fails. */
_Noreturn void exec_or_exit(char **words);

#endif
