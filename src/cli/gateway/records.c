/* Opens a gateway's log and capture, so that they overwrite nothing else of the user's. */
#include "cli/gateway/records.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "capture/capture.h"

static bool leads_to(const char *path, const struct stat *file)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_dev == file->st_dev &&
           status.st_ino == file->st_ino;
}

/* `path` is one of the options' files, or NULL. */
static int check_sole_use(const struct gateway_options *options, const char *path,
                          struct failure *failure)
{
    struct stat file;
    if (!path || stat(path, &file) < 0)
        return 0;
    for (size_t i = 0; i < options->file_count; i++) {
        if (options->files[i] != path && leads_to(options->files[i], &file))
            return error_set(failure, -EEXIST,
                             "two options name %.300s; give each a file of its own", path);
    }
    return 0;
}

/* A file that is also stdout or stderr shares their offset, or they would write over its lines. */
static int open_log(const char *path)
{
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
        struct stat file;
        if (fstat(stream, &file) == 0 && leads_to(path, &file))
            return fcntl(stream, F_DUPFD_CLOEXEC, 0);
    }
    const int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_NOCTTY | O_CLOEXEC, DEFFILEMODE);
    if (fd >= 0)
        fcntl(fd, F_SETFL, O_APPEND | O_NONBLOCK); /* a full pipe must not stop traffic */
    return fd;
}

int records_open(struct service *service, struct failure *failure)
{
    const struct gateway_options *options = service->options;
    struct sheaf_error error = {0};
    if (options->log && strcmp(options->log, "-") == 0)
        return error_set(failure, -EINVAL, "the log goes to a file; give its name, or /dev/stdout");
    /* The log is first: it exists from then on, and opening it destroys nothing. */
    if (options->log && (service->log_fd = open_log(options->log)) < 0)
        return error_set(failure, -EIO, "cannot open the log %s: %s; choose another path",
                         options->log, strerror(errno));
    int result = check_sole_use(options, options->log, failure);
    if (!result)
        result = check_sole_use(options, options->pcap, failure);
    if (!result && options->pcap && !captures_record_all(service->captures, options->pcap, &error))
        result = error_set(failure, -EIO, "%s", error.text);
    return result;
}
