/* What `sheaf exec` tells the preload library. */
#ifndef PRELOAD_LAUNCH_SETTINGS_H
#define PRELOAD_LAUNCH_SETTINGS_H

#include <stddef.h>

/*
 * This variable holds lines: a name for the run, the file for --stats or nothing, and each link's
 * spec. A program that is started with it empty has only the kernel's network.
 */
#define SETTINGS_VARIABLE "SHEAF_EXEC"
#define SETTINGS_LINKS_MAX 16
#define PRELOAD_FILE "libsheaf-preload.so"

/* Copies from the start of the program, which may since have overwritten its environment. */
struct settings {
    const char *entry;   /* the variable, with its name */
    const char *preload; /* LD_PRELOAD's value */
    const char *run_name;
    const char *stats_path;
    const char *specs[SETTINGS_LINKS_MAX];
    size_t spec_count; /* 0 outside `sheaf exec`, and then nothing else is set */
};

const struct settings *settings_get(void);

#endif
