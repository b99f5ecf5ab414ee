/* Reads the settings that `sheaf exec` passes to the preload library in the environment. */
#ifndef PRELOAD_LAUNCH_SETTINGS_H
#define PRELOAD_LAUNCH_SETTINGS_H

#include "wire/prefix.h"

/*
 * This variable holds lines: the run's secret, the file for --stats or nothing, and each link's
 * spec. A program that is started with it empty has only the kernel's network.
 */
#define SETTINGS_VARIABLE "SHEAF_EXEC"
#define SETTINGS_LINKS_MAX 16
#define PRELOAD_FILE "libsheaf-preload.so"

/* These are copied at the start of the program, which may later overwrite its environment. */
struct settings {
    const char *entry;   /* the variable, with its name */
    const char *preload; /* LD_PRELOAD's value */
    uint64_t secret[2];
    const char *stats_path;
    const char *specs[SETTINGS_LINKS_MAX];
    size_t spec_count; /* 0 outside `sheaf exec`, and then nothing else is set */
};

const struct settings *settings_get(void);

/* These go by the specs, so they open no link and need no lock. Without specs none holds. */

/* Whether a link's network holds this host's address. */
bool settings_have_neighbour(const struct ip_address *host);

/* Whether that is so, or a gw= leads there. */
bool settings_have_route(const struct ip_address *host);

/* Whether it is one of the links' own addresses. */
bool settings_have_address(const struct ip_address *address);

/* Whether any link has an address of this family, AF_INET or AF_INET6. */
bool settings_have_family(int family);

#endif
