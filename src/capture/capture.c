#include "capture/capture.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "capture/file.h"
#include "config/link_open.h"

struct captures {
    struct capture_supplier supplier;
    struct sheaf_loop *loop;
    struct list files;
    const char *default_path;
};

/* By its name first, which takes no system call. */
static struct capture_file *find_open(const struct captures *captures, const char *path)
{
    LIST_EACH (node, &captures->files) {
        struct capture_file *file = CONTAINER_OF(node, struct capture_file, node);
        if (strcmp(file->path, path) == 0)
            return file;
    }
    struct stat status;
    if (stat(path, &status) < 0)
        return NULL;
    LIST_EACH (node, &captures->files) {
        struct capture_file *file = CONTAINER_OF(node, struct capture_file, node);
        if (file->identity.st_dev == status.st_dev && file->identity.st_ino == status.st_ino)
            return file;
    }
    return NULL;
}

static int find(struct capture_supplier *supplier, const char *path, bool bare_ip,
                struct link_capture **capture, struct sheaf_error *error)
{
    struct captures *captures = CONTAINER_OF(supplier, struct captures, supplier);
    if (!path[0] && !captures->default_path)
        return 0;
    if (!path[0])
        path = captures->default_path;
    struct capture_file *file = find_open(captures, path);
    if (!file) {
        const int result = capture_file_open(captures->loop, path, bare_ip, &file, error);
        if (result < 0)
            return result;
        list_append(&captures->files, &file->node);
    }
    if (file->bare_ip != bare_ip)
        return error_set(error, -EINVAL,
                         "the capture %.300s cannot hold both Ethernet frames and the bare IP of "
                         "a tun or loop link; give each kind a pcap= of its own",
                         path);
    *capture = &file->capture;
    return 0;
}

struct captures *captures_new(struct sheaf_loop *loop)
{
    struct captures *captures = link_environment_of(loop) ? malloc(sizeof *captures) : NULL;
    if (!captures)
        return NULL;
    *captures = (struct captures){.supplier = {find}, .loop = loop};
    list_init(&captures->files);
    link_environment_of(loop)->captures = &captures->supplier;
    return captures;
}

int captures_open(struct captures *captures, const char *path, struct sheaf_error *error)
{
    struct link_capture *capture = NULL;
    return find(&captures->supplier, path, false, &capture, error);
}

bool captures_record_all(struct captures *captures, const char *path, struct sheaf_error *error)
{
    if (!path[0] || strcmp(path, "-") == 0)
        return fail_with(error, "a capture goes to a file or a FIFO; give its name");
    if (captures_open(captures, path, error) < 0)
        return false;
    captures->default_path = path;
    return true;
}

bool captures_free(struct captures *captures)
{
    if (!captures)
        return true;
    bool whole = true;
    link_environment_of(captures->loop)->captures = NULL;
    LIST_EACH (node, &captures->files)
        whole &= capture_file_close(CONTAINER_OF(node, struct capture_file, node));
    free(captures);
    return whole;
}
