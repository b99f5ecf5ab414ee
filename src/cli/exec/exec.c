/* sheaf exec: checks all that it can, and becomes the command, with the preload library. */
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/commands.h"
#include "config/link_open.h"
#include "preload/launch/program_check.h"
#include "preload/launch/settings.h"
#include "process/exec.h"

_Static_assert(LINKS_MAX <= SETTINGS_LINKS_MAX, "the library takes every link");

static const char usage[] =
    "Usage: sheaf exec --link SPEC... [OPTION]... [--] COMMAND [ARGUMENT]...\n"
    "Run COMMAND with its sockets and POSIX AIO on Sheaf. Addresses that the links do not route\n"
    "stay the kernel's. Its exit status is passed on.\n"
    "\n"
    "      --link SPEC    a link to use; repeatable\n"
    "      --stats FILE   write the stack's counters there at the end, as JSON\n"
    "  -h, --help         this text\n";

struct options {
    struct link_specs links;
    const char *stats_path;
    bool help;
    char **command;
};

static bool read_options(int count, char **words, struct options *options,
                         struct sheaf_error *error)
{
    enum {
        LINK = UINT8_MAX + 1,
        STATS
    };
    static const struct option known[] = {{"link", required_argument, NULL, LINK},
                                          {"stats", required_argument, NULL, STATS},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    static const char letters[] = "+:h";
    for (int option; (option = getopt_long(count, words, letters, known, NULL)) != -1;) {
        if (option == 'h')
            options->help = true;
        else if (option == STATS)
            options->stats_path = optarg;
        else if (option != LINK)
            return arguments_refuse(option, letters, words, error);
        else if (!link_specs_add(&options->links, optarg, error))
            return false;
    }
    options->command = words + optind;
    return options->help ||
           (link_specs_require(&options->links, error) &&
            (optind < count || fail_with(error, "no command given; put one after '--'")));
}

/* Tries the addresses on a link that leads nowhere, since the real one is the command's to open. */
static int refuse_frame(void *context, const struct sheaf_frame *frame)
{
    (void)context;
    (void)frame;
    return -ENETDOWN;
}

static bool check_spec(struct sheaf_stack *stack, const char *text, struct spec *spec,
                       struct sheaf_error *error)
{
    struct sheaf_error failure;
    if (spec_parse(text, spec, &failure) < 0)
        return fail_with(error, "%s", failure.text);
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
    return sheaf_link_new(stack, &nowhere, &link) < 0 ||
           link_configure(link, spec, &failure) == 0 || fail_with(error, "%s", failure.text);
}

/* The links are opened later, when the command may have changed its folder. */
static void write_spec(FILE *out, const char *text, const struct spec *spec, const char *folder)
{
    const bool has_path =
        spec->kind == SPEC_RING || spec->kind == SPEC_VHOST || spec->kind == SPEC_STREAM;
    const char *name =
        has_path && spec->name[0] != '/' ? strstr(strchr(text, ':'), spec->name) : NULL;
    if (name && (!*folder || strchr(folder, ',') ||
                 strlen(folder) + 1 + strlen(spec->name) > SPEC_NAME_MAX)) {
        log_message(
            "the full path of %s does not fit in a link's spec, so the command must stay in "
            "this folder; or give a shorter one",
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

static bool write_settings(FILE *out, struct sheaf_stack *stack, const struct options *options,
                           struct sheaf_error *error)
{
    char folder[PATH_MAX];
    if (!getcwd(folder, sizeof folder) || strchr(folder, '\n'))
        folder[0] = '\0';
    fprintf(out, "%d-%" PRIu64, getpid(), sheaf_now());
    if (!write_stats_path(out, options->stats_path, folder, error))
        return false;
    for (size_t i = 0; i < options->links.count; i++) {
        struct spec spec;
        if (!check_spec(stack, options->links.items[i], &spec, error))
            return false;
        write_spec(out, options->links.items[i], &spec, folder);
    }
    return true;
}

static enum status set_settings(const struct options *options, struct sheaf_error *error)
{
    struct sheaf_loop *loop = NULL;
    struct sheaf_stack *stack = NULL;
    char *text = NULL;
    size_t size = 0;
    enum status status = STATUS_FAILED;
    FILE *out = open_memstream(&text, &size);
    if (out && sheaf_loop_new(&loop) == 0 && sheaf_loop_new_stack(loop, NULL, &stack) == 0)
        status = write_settings(out, stack, options, error) ? STATUS_DONE : STATUS_USAGE;
    if (out && (fclose(out) != 0 || setenv(SETTINGS_VARIABLE, text, 1) < 0))
        status = STATUS_FAILED;
    if (status == STATUS_FAILED)
        fail_with(error, "cannot start; check the limits in 'ulimit -a'");
    sheaf_loop_free(loop);
    free(text);
    return status;
}

/* Beside the command in a build tree; once installed, where the build has said. */
static bool find_library(char path[PATH_MAX], struct sheaf_error *error)
{
    static const char *const places[] = {".", PRELOAD_FOLDER_FROM_COMMAND};
    char folder[PATH_MAX];
    if (!realpath("/proc/self/exe", folder))
        return fail_with(error, "cannot tell where sheaf is installed; mount /proc");
    *strrchr(folder, '/') = '\0';
    for (size_t i = 0; i < ARRAY_LENGTH(places); i++) {
        char guess[2 * PATH_MAX];
        snprintf(guess, sizeof guess, "%s/%s/" PRELOAD_FILE, folder, places[i]);
        if (realpath(guess, path) && access(path, R_OK) == 0)
            return !strpbrk(path, " :") ||
                   fail_with(error,
                             "LD_PRELOAD cannot name '%.300s'; move it to a path without "
                             "spaces or colons",
                             path);
    }
    return fail_with(error, PRELOAD_FILE " is not in %.200s/%s; install Sheaf again", folder,
                     PRELOAD_FOLDER_FROM_COMMAND);
}

/* Ours comes last, where libc would be, so that other preloaded libraries see the calls first. */
static bool set_preload(struct sheaf_error *error)
{
    char path[PATH_MAX];
    if (!find_library(path, error))
        return false;
    const char *theirs = getenv("LD_PRELOAD");
    if (theirs && strstr(theirs, PRELOAD_FILE))
        return true;
    char *value = NULL;
    const bool has_theirs = theirs && *theirs;
    if (asprintf(&value, "%s%s%s", has_theirs ? theirs : "", has_theirs ? ":" : "", path) < 0)
        return fail_with(error, "out of memory");
    const int result = setenv("LD_PRELOAD", value, 1);
    free(value);
    return result == 0 || fail_with(error, "out of memory");
}

static enum status prepare(const struct options *options, struct sheaf_error *error)
{
#ifndef __GLIBC__
    fail_with(error, "sheaf exec needs glibc, and this sheaf was built for another C library, such "
                     "as musl; use 'sheaf run', or a system with glibc");
    return STATUS_FAILED;
#endif
    const enum status status = set_settings(options, error);
    if (status != STATUS_DONE)
        return status;
    char room[PATH_MAX];
    struct sheaf_error failure;
    const char *file = program_find(options->command[0], room);
    if (file && program_check(file, &failure) < 0) {
        log_message("%s", failure.text);
        _exit(STATUS_CANNOT_RUN);
    }
    return set_preload(error) ? STATUS_DONE : STATUS_FAILED;
}

enum status exec_command(int count, char **words)
{
    struct options options = {.command = words + count};
    struct sheaf_error error = {0};
    const bool is_usable = read_options(count, words, &options, &error);
    if (is_usable && options.help)
        return arguments_help(usage);
    const enum status status = is_usable ? prepare(&options, &error) : STATUS_USAGE;
    if (status == STATUS_DONE)
        exec_or_exit(options.command);
    log_message("%s", error.text);
    return status;
}
