/* The process that the caller started. Toward the caller it stands in for the command. */
#ifndef SANDBOX_SUPERVISOR_H
#define SANDBOX_SUPERVISOR_H

#include "process/control_channel.h"

struct supervisor {
    struct child keeper;
    struct child gateway;
};

/*
 * Lets the keeper start the command, and follows it to its end. Returns the wait status to pass on,
 * or -errno. Signals stay blocked.
 */
int supervisor_follow(struct supervisor *supervisor, struct sheaf_error *error);

/* Ends both children and waits for them. False if the gateway had failed. */
bool supervisor_dismiss(struct supervisor *supervisor);

/* Returns the exit code of a wait status, or dies by its signal. */
int supervisor_imitate(int status);

#endif
