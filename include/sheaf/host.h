/*
 * This header runs Sheaf on Linux. It has the event loop, opens links from specs, and converts
 * addresses to and from text. The conventions of <sheaf/core.h> hold. After fork() a loop stays
 * the parent's: the child must neither use nor free it. Its descriptors close on exec.
 */
#ifndef SHEAF_HOST_H
#define SHEAF_HOST_H

#include <sys/socket.h>

#include <sheaf/core.h>

#ifdef __cplusplus
extern "C" {
#endif

struct sheaf_loop;
struct sheaf_timer;
struct sheaf_wakeup;
struct sheaf_watch;

/* One printable line that names the cause and the cure. */
struct sheaf_error {
    char text[512];
};

/* The clock of every stack that a loop makes: CLOCK_MONOTONIC in nanoseconds. */
uint64_t sheaf_now(void);

int sheaf_loop_new(struct sheaf_loop **loop);

/*
 * Frees the loop with its stacks, watches, timers and wake-ups. From a handler, that happens as the
 * run returns.
 */
void sheaf_loop_free(struct sheaf_loop *loop);

/*
 * Makes a stack that the loop drives, until sheaf_stack_free(). `options` may be NULL. Its clock
 * and entropy are the loop's, and so is its allocator unless one is given.
 */
int sheaf_loop_new_stack(struct sheaf_loop *loop, const struct sheaf_stack_options *options,
                         struct sheaf_stack **stack);

/*
 * Waits until there is work, does it and returns more than 0; or returns 0 once sheaf_now() has
 * reached `deadline`. 0 never waits, and SHEAF_NEVER has no limit. -EINTR after a signal, -EBUSY
 * from a handler. Run it often: nothing is received, acknowledged or resent in between.
 */
int sheaf_loop_run(struct sheaf_loop *loop, uint64_t deadline);

/*
 * To run inside another event loop: call sheaf_loop_prepare(), wait until the time that it returns
 * or until sheaf_loop_fd() is readable, call sheaf_loop_run(loop, 0), and repeat.
 */
int sheaf_loop_fd(const struct sheaf_loop *loop);
uint64_t sheaf_loop_prepare(struct sheaf_loop *loop);

/* Makes a watch edge-triggered, as a socket is. Then read or write until EAGAIN. */
#define SHEAF_EDGE 0x100U

/*
 * Called for as long as the descriptor is SHEAF_READABLE, SHEAF_WRITABLE or SHEAF_FAILED. It runs
 * outside every stack, so it may call sheaf_link_input().
 */
typedef void sheaf_watch_handler(int fd, unsigned events, void *context);

/* Watches a descriptor of the caller's. -EPERM for a regular file, which is always ready. */
int sheaf_watch_new(struct sheaf_loop *loop, int fd, unsigned events, sheaf_watch_handler *handler,
                    void *context, struct sheaf_watch **watch);

/* With no events the watch reports nothing, not even a hang-up. */
int sheaf_watch_set(struct sheaf_watch *watch, unsigned events);

/* Call it before closing the descriptor. */
void sheaf_watch_free(struct sheaf_watch *watch);

/* The handler of a timer or a wake-up. Like a watch's, it runs outside every stack. */
typedef void sheaf_loop_handler(void *context);

/* Makes a timer that is not set. */
int sheaf_timer_new(struct sheaf_loop *loop, sheaf_loop_handler *handler, void *context,
                    struct sheaf_timer **timer);

/*
 * Has the handler called once, when sheaf_now() has reached `deadline`. This replaces an earlier
 * setting, and SHEAF_NEVER cancels it. The handler may set its timer again.
 */
void sheaf_timer_set(struct sheaf_timer *timer, uint64_t deadline);
void sheaf_timer_free(struct sheaf_timer *timer);

/* Makes a way to wake the loop from outside. With a NULL handler it only ends sheaf_loop_run(). */
int sheaf_wakeup_new(struct sheaf_loop *loop, sheaf_loop_handler *handler, void *context,
                     struct sheaf_wakeup **wakeup);

/*
 * The only call that other threads and signal handlers may make. The loop's thread then calls the
 * handler, once for all the sends that came before. It never blocks, and leaves errno alone.
 */
void sheaf_wakeup_send(struct sheaf_wakeup *wakeup);

/* No send may be under way or come later. */
void sheaf_wakeup_free(struct sheaf_wakeup *wakeup);

/*
 * Opens the link that `spec` describes, as KIND[:NAME][,OPTION]..., on a stack from
 * sheaf_loop_new_stack(). A ring link comes up later, once its peer is there. -EINVAL means that
 * the spec itself is wrong, and -ENOTSUP that the stack has no loop. `error` may be NULL. Opening a
 * TAP or TUN device may wait a tenth of a second for it.
 */
int sheaf_link_open(struct sheaf_stack *stack, const char *spec, struct sheaf_link **link,
                    struct sheaf_error *error);

/* Reads a numeric IPv4 or IPv6 address. -EINVAL if it is neither. */
int sheaf_address_parse(const char *text, struct sheaf_address *address);

#define SHEAF_ADDRESS_TEXT_SIZE 46

/* Returns `text`. */
const char *sheaf_address_format(const struct sheaf_address *address,
                                 char text[SHEAF_ADDRESS_TEXT_SIZE]);

/*
 * Reads 192.0.2.1:80, [2001:db8::1]:80, [fe80::1%2]:80 with a link's index, or for any address :80
 * or 80. -EINVAL if it is none of these.
 */
int sheaf_endpoint_parse(const char *text, struct sheaf_endpoint *endpoint);

#define SHEAF_ENDPOINT_TEXT_SIZE 64

/* Returns `text`, which reads back as the same endpoint. */
const char *sheaf_endpoint_format(const struct sheaf_endpoint *endpoint,
                                  char text[SHEAF_ENDPOINT_TEXT_SIZE]);

/*
 * To and from AF_INET and AF_INET6. Links and the kernel's scope ids are numbered apart, so neither
 * is carried over. The first returns the address's length, or -ENOSPC if `size` is less. The second
 * gives -EAFNOSUPPORT for another family, and -EINVAL if `length` is too short.
 */
int sheaf_endpoint_to_sockaddr(const struct sheaf_endpoint *endpoint, struct sockaddr *address,
                               socklen_t size);
int sheaf_endpoint_from_sockaddr(const struct sockaddr *address, socklen_t length,
                                 struct sheaf_endpoint *endpoint);

#ifdef __cplusplus
}
#endif

#endif
