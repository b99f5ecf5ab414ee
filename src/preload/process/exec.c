/*
 * Prepares the start of another program. That program gets the preload library even if the
 * caller has cleared the environment, and one that cannot load it is refused. Nothing here
 * allocates, since the caller may be the child of a vfork().
 */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "preload/exec/exec.h"
#include "preload/fd/log.h"
#include "preload/fd/stdio_streams.h"
#include "preload/fd/table.h"
#include "preload/launch/program_check.h"
#include "preload/launch/settings.h"
#include "preload/process/drain.h"
#include "preload/thread/entry.h"

static int start_with_preload(const struct launch *launch, char *const *environment,
                              bool has_settings)
{
    const char *theirs = environment_find(environment, PRELOAD_START);
    theirs = theirs ? theirs : "";
    const char *ours = strstr(theirs, PRELOAD_FILE) ? "" : settings_get()->preload;
    if (has_settings && !*ours)
        return launch_start(launch, environment);

    char preload[sizeof PRELOAD_START + strlen(ours) + 1 + strlen(theirs)];
    snprintf(preload, sizeof preload, PRELOAD_START "%s%s%s", ours, *ours && *theirs ? ":" : "",
             theirs);
    size_t given = 0;
    while (environment && environment[given])
        given++;
    char *completed[given + 3];
    size_t count = 0;
    for (size_t i = 0; i < given; i++) {
        if (strncmp(environment[i], PRELOAD_START, strlen(PRELOAD_START)) != 0)
            completed[count++] = environment[i];
    }
    completed[count++] = preload;
    if (!has_settings)
        completed[count++] = (char *)settings_get()->entry;
    completed[count] = NULL;
    return launch_start(launch, completed);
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
    if (file && !opts_out && program_check(file, &error) < 0)
        return log_error(-EPERM, "%s, or start it with " SETTINGS_VARIABLE " set to nothing",
                         error.text);
    /* A shell tries one folder after another, and those attempts must not end any connection. */
    const bool is_draining = file && !launch->spawns && program_is_executable(file) && exec_drain();
    const int result = opts_out ? launch_start(launch, environment)
                                : start_with_preload(launch, environment, settings != NULL);
    if (is_draining)
        exec_drain_cancel();
    return result;
}

/* In the program that was started: what an earlier one left open must fail with a message. */
__attribute__((constructor)) static void find_inherited_sockets(void)
{
    if (!settings_get()->spec_count)
        return;
    descriptors_find_inherited();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        stdio_update_standard(fd);
}
