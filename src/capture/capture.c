/*
 * Each write to a file is of whole records, and none waits while the loop sleeps. A slow reader of
 * a FIFO must not stop the stack: it gets a queue, and then misses whole frames.
 */
#include "capture/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pcap/pcap.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "buf/packet.h"
#include "config/link_open.h"
#include "os/dynamic_library.h"

#define DRAIN_SECONDS 3
#define BATCH_BYTES (64 * KIB)
#define RECORD_HEADER_SIZE 16
#define OPEN_FLAGS (O_WRONLY | O_CLOEXEC | O_NOCTTY)
#define CAPTURE_FRAME_MAX 262144 /* the most that readers take; no link's frames are as long */

/* What may wait for the reader of a FIFO. Past that, frames are dropped. */
#define CAPTURE_QUEUE_BYTES (16 * MIB)

/*
 * libpcap is loaded on first use. Debian's brings D-Bus and systemd's libraries with it, which
 * would cost every start some 2 ms and 1.5 MiB.
 */
struct libpcap {
    FUNCTION(pcap_open_dead_with_tstamp_precision);
    FUNCTION(pcap_close);
    FUNCTION(pcap_dump_fopen);
    FUNCTION(pcap_dump);
    FUNCTION(pcap_dump_close);
};

struct capture_file {
    struct link_capture capture;
    struct list_node node;
    struct sheaf_loop *loop; /* is locked from the copy of a frame to its record */
    const struct captures *captures;
    struct deferred_work end_of_batch;
    bool bare_ip;
    struct stat identity;
    int fd;
    struct sheaf_watch *watch; /* NULL for a regular file, which never keeps us waiting */
    struct libpcap pcap;
    pcap_dumper_t *dumper; /* writes to `queue` */
    bool waiting;          /* for room in the FIFO */
    bool stopped;          /* after a write that failed */
    bool incomplete;       /* it failed for another reason than its reader's exit */
    uint64_t dropped;      /* frames */
    size_t frame_length;
    size_t queue_start;
    size_t queue_end;
    uint8_t frame[CAPTURE_FRAME_MAX];
    uint8_t queue[CAPTURE_QUEUE_BYTES]; /* resident only as far as a slow reader makes it grow */
    char path[];
};

struct captures {
    struct capture_supplier supplier;
    struct sheaf_loop *loop;
    struct list files;
    const char *default_path;
    bool is_batched;
};

/* libpcap writes through this. write_frame() has made room for the record. */
static ssize_t enqueue(void *cookie, const char *data, size_t size)
{
    struct capture_file *file = cookie;
    memcpy(file->queue + file->queue_end, data, size);
    file->queue_end += size;
    return (ssize_t)size;
}

/* Returns 0 once the queue is empty, or else a negated errno. */
static int write_queue(struct capture_file *file)
{
    while (file->queue_start < file->queue_end) {
        const ssize_t written =
            write(file->fd, file->queue + file->queue_start, file->queue_end - file->queue_start);
        if (written < 0 && errno != EINTR)
            return -errno;
        file->queue_start += (size_t)MAX(written, 0);
    }
    file->queue_start = 0;
    file->queue_end = 0;
    return 0;
}

static void flush(struct capture_file *file)
{
    int error = write_queue(file);
    const bool waiting = error == -EAGAIN && file->watch;
    if (waiting != file->waiting) {
        const int result = sheaf_watch_set(file->watch, waiting ? SHEAF_WRITABLE : 0);
        error = result < 0 ? result : error;
        file->waiting = waiting && result == 0;
    }
    if (error == 0 || file->waiting)
        return;
    file->stopped = true;
    file->incomplete = error != -EPIPE;
    if (file->incomplete)
        log_message("the capture %s ends here: %s; make room, or choose another place", file->path,
                    strerror(-error));
    else
        log_message("the capture %s ends here, since its reader has left", file->path);
}

static void on_room(int fd, unsigned events, void *context)
{
    (void)fd;
    (void)events;
    flush(context);
}

static void write_batch(struct deferred_work *work)
{
    struct capture_file *file = CONTAINER_OF(work, struct capture_file, end_of_batch);
    if (!file->waiting && !file->stopped)
        flush(file);
}

/* Moving only once half has been written keeps the cost per byte bounded. */
static bool make_room(struct capture_file *file, size_t size)
{
    if (file->queue_start >= CAPTURE_QUEUE_BYTES / 2) {
        file->queue_end -= file->queue_start;
        memmove(file->queue, file->queue + file->queue_start, file->queue_end);
        file->queue_start = 0;
    }
    return size <= CAPTURE_QUEUE_BYTES - file->queue_end;
}

static void copy_frame(struct link_capture *capture, const struct packet *packet)
{
    struct capture_file *file = CONTAINER_OF(capture, struct capture_file, capture);
    loop_lock(file->loop);
    file->frame_length = MIN(packet->chain.length, sizeof file->frame);
    if (!file->stopped)
        chain_peek_pieces(&packet->chain, 0, file->frame, file->frame_length);
}

static void write_frame(struct capture_file *file)
{
    if (!make_room(file, RECORD_HEADER_SIZE + file->frame_length)) {
        if (file->dropped++ == 0)
            log_message("the reader of %s is too slow, so frames are dropped; capture to a file",
                        file->path);
        return;
    }
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const uint32_t length = (uint32_t)file->frame_length;
    /* At the precision that was asked for, the field of microseconds holds nanoseconds. */
    const struct pcap_pkthdr header = {{now.tv_sec, now.tv_nsec}, .caplen = length, .len = length};
    file->pcap.pcap_dump((u_char *)file->dumper, &header, file->frame);
    if (file->captures->is_batched && file->queue_end < BATCH_BYTES)
        loop_defer(file->loop, &file->end_of_batch);
    else if (!file->waiting)
        flush(file);
}

static void record_frame(struct link_capture *capture, bool has_passed)
{
    struct capture_file *file = CONTAINER_OF(capture, struct capture_file, capture);
    if (has_passed && !file->stopped)
        write_frame(file);
    loop_unlock(file->loop);
}

/* A capture holds other people's data, so it is for its owner alone. */
static int open_descriptor(const char *path)
{
    int fd = open(path, OPEN_FLAGS | O_CREAT | O_NONBLOCK, S_IRUSR | S_IWUSR);
    const int error = errno;
    struct stat status;
    if (fd >= 0 || error != ENXIO || stat(path, &status) < 0 || !S_ISFIFO(status.st_mode))
        return fd < 0 ? -error : fd;
    log_message("waiting for a reader of %s", path);
    fd = open(path, OPEN_FLAGS);
    if (fd >= 0)
        (void)fcntl(fd, F_SETFL, O_NONBLOCK);
    return fd < 0 ? -errno : fd;
}

static int explain(const struct capture_file *file, int result, struct sheaf_error *error)
{
    if (result == -EINTR)
        return error_set(error, result, "interrupted by a signal");
    /* To a caller, -EINVAL would mean a mistake in the spec. */
    return error_set(error, result == -EINVAL ? -EIO : result,
                     "cannot write the capture %.300s: %s; choose another place", file->path,
                     strerror(-result));
}

/* Writes the header. The lock comes first, so that a file which another process is writing stays as
 * it is. */
static int open_and_lock(struct capture_file *file, struct sheaf_loop *loop,
                         struct sheaf_error *error)
{
    file->fd = open_descriptor(file->path);
    if (file->fd < 0 || fstat(file->fd, &file->identity) < 0)
        return explain(file, file->fd < 0 ? file->fd : -errno, error);
    const mode_t mode = file->identity.st_mode;
    if (isatty(file->fd))
        return error_set(error, -ENOTTY, "%.300s is a terminal; capture to a file or a FIFO",
                         file->path);
    if (!S_ISCHR(mode) && flock(file->fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return error_set(error, -EBUSY,
                         "another process is capturing to %.300s; give each a file of its own",
                         file->path);
    int result = 0;
    if (S_ISREG(mode) && ftruncate(file->fd, 0) < 0)
        result = -errno;
    else if (S_ISFIFO(mode))
        result = sheaf_watch_new(loop, file->fd, 0, on_room, file, &file->watch);
    if (result == 0)
        result = write_queue(file);
    return result < 0 ? explain(file, result, error) : 0;
}

static bool load_libpcap(struct libpcap *pcap)
{
    void *library = dlopen(LIBPCAP_SONAME, RTLD_NOW);
    return library && LOAD(library, pcap, pcap_open_dead_with_tstamp_precision) &&
           LOAD(library, pcap, pcap_close) && LOAD(library, pcap, pcap_dump_fopen) &&
           LOAD(library, pcap, pcap_dump) && LOAD(library, pcap, pcap_dump_close);
}

/* Has libpcap queue the file's header. */
static bool open_dumper(struct capture_file *file)
{
    pcap_t *handle = file->pcap.pcap_open_dead_with_tstamp_precision(
        file->bare_ip ? DLT_RAW : DLT_EN10MB, CAPTURE_FRAME_MAX, PCAP_TSTAMP_PRECISION_NANO);
    if (!handle)
        return false;
    FILE *stream = fopencookie(file, "w", (cookie_io_functions_t){.write = enqueue});
    if (stream) {
        setvbuf(stream, NULL, _IONBF, 0);
        file->dumper = file->pcap.pcap_dump_fopen(handle, stream);
        if (!file->dumper)
            fclose(stream);
    }
    file->pcap.pcap_close(handle);
    return file->dumper != NULL;
}

static void destroy(struct capture_file *file)
{
    deferred_work_cancel(&file->end_of_batch);
    if (file->dumper)
        file->pcap.pcap_dump_close(file->dumper);
    sheaf_watch_free(file->watch);
    if (file->fd >= 0)
        close(file->fd);
    free(file);
}

/* Replaces what the file held. For a FIFO, it waits until there is a reader. */
static int open_file(struct captures *captures, const char *path, bool bare_ip,
                     struct capture_file **opened, struct sheaf_error *error)
{
    struct capture_file *file = *opened = calloc(1, sizeof *file + strlen(path) + 1);
    if (!file)
        return error_set(error, -ENOMEM, "there is no memory for a capture");
    file->capture = (struct link_capture){copy_frame, record_frame};
    memcpy(file->path, path, strlen(path) + 1);
    file->loop = captures->loop;
    file->captures = captures;
    file->end_of_batch.run = write_batch;
    file->bare_ip = bare_ip;
    file->fd = -1;
    int result = 0;
    if (!load_libpcap(&file->pcap))
        result = error_set(error, -ELIBACC, "a capture needs libpcap: %s; install it", dlerror());
    else
        result = open_dumper(file) ? open_and_lock(file, captures->loop, error)
                                   : explain(file, -ENOMEM, error);
    if (result < 0)
        destroy(file);
    else
        list_append(&captures->files, &file->node);
    return result;
}

/* Returns whether every frame was written. */
static bool close_file(struct capture_file *file)
{
    struct pollfd room = {.fd = file->fd, .events = POLLOUT};
    const struct timespec timeout = {.tv_sec = DRAIN_SECONDS};
    if (!file->stopped)
        flush(file);
    while (file->waiting && ppoll(&room, 1, &timeout, NULL) > 0)
        flush(file);
    if (file->waiting)
        log_message("the capture %s is cut short, since its reader has stopped reading",
                    file->path);
    if (file->dropped > 0)
        log_message("the capture %s lacks %" PRIu64 " frames", file->path, file->dropped);
    const bool whole = !file->incomplete && !file->waiting && file->dropped == 0;
    destroy(file);
    return whole;
}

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
    const int result = file ? 0 : open_file(captures, path, bare_ip, &file, error);
    if (result < 0)
        return result;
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

void captures_use_batches(struct captures *captures)
{
    captures->is_batched = true;
}

bool captures_free(struct captures *captures)
{
    if (!captures)
        return true;
    bool whole = true;
    link_environment_of(captures->loop)->captures = NULL;
    LIST_EACH (node, &captures->files)
        whole &= close_file(CONTAINER_OF(node, struct capture_file, node));
    free(captures);
    return whole;
}
