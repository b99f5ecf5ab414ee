/*
 * Replaces system() and popen(). libc starts their shell by itself, with the caller's environment.
 * If that has lost our variables, the shell is told to set them and to start another.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "preload/launch/settings.h"
#include "preload/libc.h"
#include "preload/process/handover.h"

static void put_quoted(FILE *out, const char *text)
{
    fputc('\'', out);
    for (; *text; text++) {
        if (*text == '\'')
            fputs("'\\'", out);
        fputc(*text, out);
    }
    fputc('\'', out);
}

static void put_wrapped(FILE *out, const char *command, const char *theirs, bool has_settings)
{
    fputs("export LD_PRELOAD=", out);
    if (!strstr(theirs, PRELOAD_FILE)) {
        put_quoted(out, settings_get()->preload);
        fputs(*theirs ? ":" : "", out);
    }
    put_quoted(out, theirs);
    if (!has_settings) {
        fputc(' ', out);
        put_quoted(out, settings_get()->entry);
    }
    fputs("; exec /bin/sh -c -- ", out);
    put_quoted(out, command);
    fputs(" sh", out);
}

/* Returns false without memory. `wrapped` becomes NULL, or a command to run instead and to free. */
static bool prepare(const char *command, char **wrapped)
{
    *wrapped = NULL;
    if (!command || !settings_get()->spec_count)
        return true;
    const char *settings = getenv(SETTINGS_VARIABLE);
    const char *preload = getenv("LD_PRELOAD");
    handover_before_spawn(!settings ||
                          strcmp(settings, settings_get()->entry + sizeof SETTINGS_VARIABLE) == 0);
    if (settings && (!*settings || (preload && strstr(preload, PRELOAD_FILE))))
        return true;
    size_t size = 0;
    FILE *out = open_memstream(wrapped, &size);
    if (out)
        put_wrapped(out, command, preload ? preload : "", settings != NULL);
    return out && fclose(out) == 0;
}

/* That memory is libc's, whereas free() is this library's. */
void __real_free(void *memory);

EXPORT int system(const char *command)
{
    char *wrapped = NULL;
    const int status = prepare(command, &wrapped) ? REAL(system)(wrapped ? wrapped : command) : -1;
    __real_free(wrapped);
    return status;
}

EXPORT FILE *popen(const char *command, const char *mode)
{
    char *wrapped = NULL;
    FILE *pipe = prepare(command, &wrapped) ? REAL(popen)(wrapped ? wrapped : command, mode) : NULL;
    __real_free(wrapped);
    return pipe;
}
