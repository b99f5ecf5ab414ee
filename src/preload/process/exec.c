/*
 * Prepares the start of another program. That program gets the preload library even if the
 * caller has cleared the environment, and one that cannot load it gets its sockets as shared ones.
 * Nothing here allocates, since the caller may be the child of a vfork().
 */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "preload/calls/exec.h"
#include "preload/fd/log.h"
#include "preload/fd/table.h"
#include "preload/launch/program_check.h"
#include "preload/launch/settings.h"
#include "preload/process/drain.h"
#include "preload/process/handover.h"
#include "preload/process/rights.h"
#include "preload/process/spawn.h"
#include "preload/shared/rendezvous.h"
#include "preload/shared/shared.h"
#include "preload/thread/entry.h"

static int start_with_preload(const struct launch *launch, char *const *environment)
{
    const bool has_settings = environment_find(environment, SETTINGS_VARIABLE "=") != NULL;
    const char *theirs = environment_find(environment, PRELOAD_START);
    theirs = theirs ? theirs : "";
    const char *ours = strstr(theirs, PRELOAD_FILE) ? "" : settings_get()->preload;
    if (has_settings && !*ours)
        return launch_start(launch, environment);

    char preload[sizeof PRELOAD_START + strlen(ours) + 1 + strlen(theirs)];
    snprintf(preload, sizeof preload, PRELOAD_START "%s%s%s", ours, *ours && *theirs ? ":" : "",
             theirs);
    return launch_start_with(launch, environment, preload,
                             has_settings ? NULL : settings_get()->entry);
}

int launch_run(const struct launch *launch, char *const *environment)
{
    if (!settings_get()->spec_count)
        return launch_start(launch, environment);
    const char *settings = environment_find(environment, SETTINGS_VARIABLE "=");
    const bool opts_out = settings && !*settings;
    char room[PATH_MAX];
    struct sheaf_error error;
    const char *file = launch_file(launch, room);
    /* A shell tries one folder after another, and those attempts must not affect any connection. */
    const bool may_start = file && program_is_executable(file);
    const bool cannot_load = may_start && program_check(file, &error) < 0;
    const bool is_in_run =
        !settings || strcmp(settings, settings_get()->entry + sizeof SETTINGS_VARIABLE) == 0;
    /* If the run has yet to use the links, this may be the program that they were meant for. */
    if (cannot_load && is_in_run && !rendezvous_is_claimed())
        log_error(0, "%s; it is started all the same, and has only the kernel's network",
                  error.text);
    if (launch->spawns)
        handover_before_spawn(is_in_run && !cannot_load);
    else if (may_start)
        handover_before_exec(is_in_run && !cannot_load);
    const bool is_draining = may_start && !launch->spawns && exec_drain();
    launch_starter *const start = opts_out ? launch_start : start_with_preload;
    const int result = launch->spawns && (cannot_load || !is_in_run)
                           ? spawn_with_kernels_listeners(start, launch, environment)
                           : start(launch, environment);
    if (is_draining)
        exec_drain_cancel();
    if (may_start && !launch->spawns)
        rights_restart();
    return result;
}

static void note_inherited(int fd, void *unused)
{
    (void)unused;
    if (descriptor_kind(fd) == DESCRIPTOR_KERNEL)
        descriptor_set_foreign(fd, shared_kind_of(fd));
}

/* libc reads and writes the standard descriptors by itself, so those cannot wait for a first use.
 */
__attribute__((constructor)) static void find_inherited_sockets(void)
{
    if (!settings_get()->spec_count)
        return;
    const int saved = errno;
    descriptors_each_open(note_inherited, NULL);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (descriptor_kind(fd) == DESCRIPTOR_INHERITED)
            handover_if_possible();
    }
    errno = saved;
}
