#include "preload/launch/environment.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "config/link_open.h"
#include "os/entropy.h"
#include "preload/launch/connection_state.h"
#include "preload/launch/settings.h"

#define PRELOAD_SEPARATORS " :"

static int refuse_frame(void *context, const struct sheaf_frame *frame)
{
    (void)context;
    (void)frame;
    return -ENETDOWN;
}

/* The real link is the program's to open, so the addresses are tried on one that leads nowhere. */
static bool check_spec(struct sheaf_stack *stack, const char *text, struct spec *spec,
                       struct sheaf_error *error)
{
    if (spec_parse(text, spec, error) < 0)
        return false;
    if (spec->capture[0])
        return fail_with(error, "sheaf exec has no pcap=; capture at the link's other end, or put "
                                "'sheaf switch' in between");
    if (spec_is_xen(spec))
        return fail_with(error, "sheaf exec has no xen- links; run 'sheaf switch' with this one, "
                                "and join it by a ring link");
    if (!spec->address_count)
        return fail_with(error,
                         "link '%.100s' has no address, so nothing would use it; add one, "
                         "such as addr=192.0.2.2/24",
                         text);
    const struct sheaf_link_options nowhere = {
        .size = sizeof nowhere, .transmit = refuse_frame, .mtu = spec->settings.mtu};
    struct sheaf_link *link = NULL;
    return sheaf_link_new(stack, &nowhere, &link) < 0 || link_configure(link, spec, error) == 0;
}

/* Makes a relative path absolute, since the program may change its folder before it opens links. */
static void write_spec(FILE *out, const char *text, const struct spec *spec, const char *folder)
{
    const char *name =
        spec_has_path(spec) && spec->name[0] != '/' ? strstr(strchr(text, ':'), spec->name) : NULL;
    if (name && (!*folder || strchr(folder, ',') ||
                 strlen(folder) + 1 + strlen(spec->name) > SPEC_NAME_MAX)) {
        log_message(
            "the full path of %s does not fit in a link spec, so the command must not change "
            "its folder; give a shorter path to avoid that",
            spec->name);
        name = NULL;
    }
    fputc('\n', out);
    for (; *text; text++) {
        if (text == name)
            fprintf(out, "%s/", folder);
        fputc(*text == '\n' ? ' ' : *text, out);
    }
}

static bool write_stats_path(FILE *out, const char *path, const char *folder,
                             struct sheaf_error *error)
{
    fputc('\n', out);
    if (!path)
        return true;
    const int fd = strchr(path, '\n') ? -1 : open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    if (fd < 0)
        return fail_with(error, "cannot write '%.200s'; give --stats another file", path);
    close(fd);
    if (path[0] != '/' && *folder)
        fprintf(out, "%s/", folder);
    fputs(path, out);
    return true;
}

static bool write_settings(FILE *out, struct sheaf_stack *stack, const char *const *specs,
                           size_t spec_count, const char *stats_path, struct sheaf_error *error)
{
    char folder[PATH_MAX];
    if (!getcwd(folder, sizeof folder) || strchr(folder, '\n'))
        folder[0] = '\0';
    uint64_t secret[2];
    if (entropy_fill(secret, sizeof secret) < 0)
        return fail_with(error, "cannot get random numbers from the kernel; allow getrandom()");
    fprintf(out, "%016" PRIx64 " %016" PRIx64, secret[0], secret[1]);
    if (!write_stats_path(out, stats_path, folder, error))
        return false;
    for (size_t i = 0; i < spec_count; i++) {
        struct spec spec;
        if (!check_spec(stack, specs[i], &spec, error))
            return false;
        write_spec(out, specs[i], &spec, folder);
    }
    return true;
}

enum status environment_set_settings(const char *const *specs, size_t spec_count,
                                     const char *stats_path, struct sheaf_error *error)
{
    struct sheaf_loop *loop = NULL;
    struct sheaf_stack *stack = NULL;
    char *text = NULL;
    size_t size = 0;
    enum status status = STATUS_FAILED;
    FILE *out = open_memstream(&text, &size);
    if (out && sheaf_loop_new(&loop) == 0 && sheaf_loop_new_stack(loop, NULL, &stack) == 0)
        status = write_settings(out, stack, specs, spec_count, stats_path, error) ? STATUS_DONE
                                                                                  : STATUS_USAGE;
    if (out && (fclose(out) != 0 || setenv(SETTINGS_VARIABLE, text, 1) < 0))
        status = STATUS_FAILED;
    if (status == STATUS_FAILED)
        fail_with(error, "cannot start; check the limits in 'ulimit -a'");
    sheaf_loop_free(loop);
    free(text);
    return status;
}

bool environment_clear_settings(struct sheaf_error *error)
{
    return !getenv(SETTINGS_VARIABLE) || setenv(SETTINGS_VARIABLE, "", 1) == 0 ||
           fail_with(error, "out of memory");
}

static bool is_ours(const char *entry, size_t length)
{
    const char *slash = memrchr(entry, '/', length);
    const char *name = slash ? slash + 1 : entry;
    length -= (size_t)(name - entry);
    return (length == strlen(PRELOAD_FILE) && memcmp(name, PRELOAD_FILE, length) == 0) ||
           (length == strlen(LOCAL_FILE) && memcmp(name, LOCAL_FILE, length) == 0);
}

/* Ours comes last, where libc would be, so that other preloaded libraries see the calls first. */
bool environment_set_preload(const char *path, struct sheaf_error *error)
{
    const char *theirs = getenv("LD_PRELOAD");
    theirs = theirs ? theirs : "";
    char *value = malloc(strlen(theirs) + strlen(path) + 2);
    if (!value)
        return fail_with(error, "out of memory");
    char *end = value;
    while (*(theirs += strspn(theirs, PRELOAD_SEPARATORS))) {
        const size_t length = strcspn(theirs, PRELOAD_SEPARATORS);
        if (!is_ours(theirs, length))
            end = stpcpy(mempcpy(end, theirs, length), ":");
        theirs += length;
    }
    stpcpy(end > value && !*path ? end - 1 : end, path);
    const int result = *value ? setenv("LD_PRELOAD", value, 1) : unsetenv("LD_PRELOAD");
    free(value);
    return result == 0 || fail_with(error, "out of memory");
}
