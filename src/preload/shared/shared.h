/*
 * Implements libc's calls on a shared socket: one whose stack runs in a process of its own.
 *
 * Its descriptor is a Unix socket, whose other end that process relays to the stack's socket
 * (relay/relay.h). Waiting, inheritance and the last close are therefore the kernel's, and so are
 * reading and writing a stream. The calls here translate the rest. Each is called outside, and
 * returns what libc's call of that name would.
 */
#ifndef PRELOAD_SHARED_SHARED_H
#define PRELOAD_SHARED_SHARED_H

#include <sys/socket.h>
#include <sys/uio.h>

#include "preload/fd/table.h"
#include "preload/libc.h"

/* Names the function for a descriptor that is not a socket of this process's own stack. */
#define SHARED_OR_REAL(call, fd) (descriptor_is_shared(fd) ? shared_##call : REAL(call))

/* ---- Control calls (control.c). The first four also take a kernel socket that is to be adopted.
 */

int shared_bind(int fd, const struct sockaddr *address, socklen_t length);
int shared_listen(int fd, int backlog);
int shared_connect(int fd, const struct sockaddr *address, socklen_t length);

/* Adopts a UDP socket that is about to send to `address`, or, for NULL, has a wildcard address. */
int shared_adopt(int fd, const struct sockaddr *address, socklen_t length);

int shared_accept4(int fd, struct sockaddr *address, socklen_t *length, int flags);
int shared_shutdown(int fd, int how);

/* After EINTR: whether all handlers that have run since `handled` was cleared have SA_RESTART. */
bool shared_call_restarts(void);

/* ---- Names and options (state.c) ---- */

int shared_getsockname(int fd, struct sockaddr *address, socklen_t *length);
int shared_getpeername(int fd, struct sockaddr *address, socklen_t *length);
int shared_setsockopt(int fd, int level, int name, const void *value, socklen_t length);
int shared_getsockopt(int fd, int level, int name, void *value, socklen_t *length);
int shared_ioctl(int fd, unsigned long request, void *argument);

/* Returns the pending error, negated, which is reported only once, or 0. */
int shared_take_error(int fd);

/* After EPIPE or the end of a stream: returns -ECONNRESET if that was the cause, once, or 0. */
int shared_take_reset(int fd);

/* ---- Moving data (transfer.c) ---- */

ssize_t shared_read(int fd, void *data, size_t length);
ssize_t shared_readv(int fd, const struct iovec *vector, int count);
ssize_t shared_preadv64v2(int fd, const struct iovec *vector, int count, off64_t offset, int flags);
ssize_t shared_recvfrom(int fd, void *data, size_t length, int flags, struct sockaddr *address,
                        socklen_t *address_length);
ssize_t shared_recvmsg(int fd, struct msghdr *message, int flags);
int shared_recvmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags,
                    struct timespec *timeout);
ssize_t shared_write(int fd, const void *data, size_t length);
ssize_t shared_writev(int fd, const struct iovec *vector, int count);
ssize_t shared_sendto(int fd, const void *data, size_t length, int flags,
                      const struct sockaddr *address, socklen_t address_length);
ssize_t shared_sendmsg(int fd, const struct msghdr *message, int flags);
int shared_sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags);

/*
 * Whether the program has installed a seccomp filter. From then on each call that moves a stream's
 * data makes only the system call that the program asked for.
 */
extern atomic_bool shared_has_filter __attribute__((visibility("hidden")));

/* ---- How a descriptor becomes a shared socket (claim.c) ---- */

/*
 * Inside. Returns a new descriptor for the shared socket that replaces the placeholder `fd`, or
 * -errno. If the stack is gone, that socket has been reset.
 */
int shared_claim(int fd);

/* Inside. Waits until the stack's process has noticed all closes, if the channel is open. */
void shared_catch_up(void);

/* Inside. Replaces every DESCRIPTOR_INHERITED, which moves the stack out. Returns 0 or -errno. */
int shared_claim_inherited(void);

/*
 * Replaces the placeholders that would survive exec(). A program that will not join the run cannot
 * accept on a shared socket, so it gets the kernel's side of a listener on the wildcard address.
 * The child of a vfork() may call it.
 */
void shared_prepare_exec(bool joins_run);

/*
 * Before posix_spawn() of such a program, in a descriptor table that no other thread uses: replaces
 * a listener with its kernel's side, or reports that it has none.
 */
void shared_lend_listener(int fd);
void shared_report_listener(void);

/* Returns the kind of a descriptor that has come from elsewhere. It needs no lock. */
enum descriptor_kind shared_kind_of(int fd);

/* Outside. Enters the descriptors that recvmsg() has returned in the table. */
void shared_note_received(const struct msghdr *message);

/* Returns a socket of the kernel's of the same family and type, or -errno. */
int shared_open_substitute(int fd);

#endif
