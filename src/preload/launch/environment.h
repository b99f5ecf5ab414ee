/* Prepares the environment in which `sheaf exec` starts a program. settings.h reads it back. */
#ifndef PRELOAD_LAUNCH_ENVIRONMENT_H
#define PRELOAD_LAUNCH_ENVIRONMENT_H

#include "os/error.h"
#include "process/log.h"

/*
 * Checks the link specs and the file for --stats, which may be NULL, and sets SETTINGS_VARIABLE.
 * Returns STATUS_USAGE if one of them is wrong.
 */
enum status environment_set_settings(const char *const *specs, size_t spec_count,
                                     const char *stats_path, struct sheaf_error *error);

/* Takes the program off the links of an enclosing `sheaf exec --link`. */
bool environment_clear_settings(struct sheaf_error *error);

/* Makes `path` the only library of Sheaf's in LD_PRELOAD. An empty path leaves none. */
bool environment_set_preload(const char *path, struct sheaf_error *error);

#endif
