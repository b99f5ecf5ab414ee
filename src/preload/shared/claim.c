/* Turns inherited placeholders into shared sockets, and recognises those that arrive. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "preload/fd/holders.h"
#include "preload/fd/log.h"
#include "preload/shared/client.h"
#include "preload/shared/rendezvous.h"
#include "preload/shared/shared.h"
#include "preload/thread/entry.h"
#include "preload/wait/registrations.h"

enum descriptor_kind shared_kind_of(int fd)
{
    const struct label label = label_read(fd);
    if (label.kind == LABEL_STREAM || label.kind == LABEL_DATAGRAM)
        return label.kind == LABEL_STREAM ? DESCRIPTOR_SHARED_STREAM : DESCRIPTOR_SHARED_DATAGRAM;
    return descriptor_is_marked(fd) ? DESCRIPTOR_INHERITED : DESCRIPTOR_KERNEL;
}

int shared_open_substitute(int fd)
{
    const struct label label = label_read(fd);
    const int type = label.kind == LABEL_STREAM ? SOCK_STREAM : SOCK_DGRAM;
    const int flags = REAL(fcntl)(fd, F_GETFL) & O_NONBLOCK ? SOCK_NONBLOCK : 0;
    return or_errno(REAL(socket)(label.local.any.sa_family, type | flags | SOCK_CLOEXEC, 0));
}

/* A Unix socket is reset if its other end is closed with unread data. */
static int open_reset_socket(int placeholder)
{
    const bool is_stream = kernel_option(placeholder, SOL_SOCKET, SO_TYPE) == SOCK_STREAM;
    struct label label = {.kind = is_stream ? LABEL_STREAM : LABEL_DATAGRAM};
    label.local.any.sa_family = (sa_family_t)kernel_option(placeholder, SOL_SOCKET, SO_DOMAIN);
    int ends[2];
    if (socketpair(AF_UNIX, (is_stream ? SOCK_STREAM : SOCK_SEQPACKET) | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    label_write(ends[0], label);
    REAL(send)(ends[0], "", 1, 0);
    REAL(close)(ends[1]);
    return ends[0];
}

int shared_claim(int fd)
{
    int shared = -1;
    client_begin(REQUEST_CLAIM);
    const int result = client_call(fd, &shared);
    if (result != UNKNOWN_SOCKET)
        return result < 0 ? result : shared;
    /* The kernel's side of a wildcard socket still works. */
    if (kernel_option(fd, SOL_SOCKET, SO_ACCEPTCONN)) {
        descriptor_unmark(fd);
        return or_errno(REAL(fcntl)(fd, F_DUPFD_CLOEXEC, 0));
    }
    log_error(0, "an inherited socket has been reset, because the process that had the links was "
                 "killed or could not start a sheaf-stack process");
    return open_reset_socket(fd);
}

void shared_catch_up(void)
{
    client_begin(REQUEST_CATCH_UP);
    if (client_is_open())
        client_call(-1, NULL);
}

/* An epoll set is whole again in the kernel, once the stack has moved out. */
static int claim_inherited(int fd)
{
    if (label_read(fd).kind == LABEL_NONE && kernel_cookie(fd)) {
        const int shared = shared_claim(fd);
        const int error = shared < 0 ? shared : epoll_replace_descriptor(fd, shared);
        if (shared >= 0)
            REAL(close)(shared);
        if (error)
            return error;
    }
    const enum descriptor_kind kind = shared_kind_of(fd);
    descriptor_set_foreign(fd, kind == DESCRIPTOR_INHERITED ? DESCRIPTOR_KERNEL : kind);
    return 0;
}

int shared_claim_inherited(void)
{
    int error = 0;
    bool found_any = false;
    for (int fd = 0; fd < descriptors_end() && !error; fd++) {
        if (descriptor_kind(fd) != DESCRIPTOR_INHERITED)
            continue;
        if (!found_any)
            client_open();
        found_any = true;
        error = claim_inherited(fd);
    }
    if (found_any)
        shared_catch_up();
    if (error)
        log_error(0, "an inherited socket cannot be used: %s; check the limits in 'ulimit -a'",
                  strerror(-error));
    return error;
}

void shared_report_listener(void)
{
    log_error(0, "a program that cannot load Sheaf's library inherits a listener on a link, and "
                 "cannot accept on it; give it the connections instead");
}

struct preparation {
    int connection; /* of its own, since the process's channel may be its parent's */
    bool joins_run;
};

static bool replace_by_request(int fd, enum request_kind kind, struct preparation *preparation)
{
    struct message message = {.kind = kind};
    int received = -1;
    if (preparation->connection < 0 && (preparation->connection = rendezvous_connect()) < 0)
        return false;
    client_exchange(preparation->connection, &message, sizeof message, fd, &received);
    if (received < 0)
        return false;
    REAL(dup2)(received, fd);
    REAL(close)(received);
    return true;
}

static void prepare_descriptor(int fd, void *context)
{
    struct preparation *preparation = context;
    if (REAL(fcntl)(fd, F_GETFD) != 0)
        return;
    if (shared_kind_of(fd) == DESCRIPTOR_INHERITED && kernel_cookie(fd))
        replace_by_request(fd, REQUEST_CLAIM, preparation);
    if (preparation->joins_run || label_read_peer(fd).kind != LABEL_LISTENING)
        return;
    if (!replace_by_request(fd, REQUEST_KERNELS_SIDE, preparation))
        shared_report_listener();
    else if (!thread_is_vfork_child()) /* the table matters if exec() fails */
        descriptor_set_foreign(fd, DESCRIPTOR_KERNEL);
}

void shared_prepare_exec(bool joins_run)
{
    struct preparation preparation = {-1, joins_run};
    descriptors_each_open(prepare_descriptor, &preparation);
    if (preparation.connection >= 0)
        REAL(close)(preparation.connection);
}

void shared_lend_listener(int fd)
{
    struct preparation preparation = {-1, false};
    const int flags = REAL(fcntl)(fd, F_GETFD);
    if (!replace_by_request(fd, REQUEST_KERNELS_SIDE, &preparation))
        shared_report_listener();
    REAL(fcntl)(fd, F_SETFD, flags);
    if (preparation.connection >= 0)
        REAL(close)(preparation.connection);
}

void shared_note_received(const struct msghdr *message)
{
    const int saved = errno;
    for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
         control = CMSG_NXTHDR((struct msghdr *)message, control)) {
        if (control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= control->cmsg_len; at += sizeof(int)) {
            int fd = -1;
            memcpy(&fd, CMSG_DATA(control) + at, sizeof fd);
            descriptor_set_foreign(fd, shared_kind_of(fd));
        }
    }
    errno = saved;
}
