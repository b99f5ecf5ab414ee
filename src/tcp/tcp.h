/* This header is TCP's interface to the stack. Its calls implement their sheaf_ namesakes. */
#ifndef TCP_TCP_H
#define TCP_TCP_H

#include "api/socket_options.h"
#include "link/tcp_flow.h"
#include "sockbuf/socket.h"

struct tcp;

struct tcp *tcp_new(struct completion_queue *cq, struct net *net);

/* Resets every connection and fails its requests. New sockets are refused from then on. */
void tcp_stop(struct tcp *tcp);

/* Call it after tcp_stop(). It accepts NULL. */
void tcp_free(struct tcp *tcp);

/*
 * Takes a frame from `link` if it is an ordinary segment of a synchronized connection, without the
 * rest of IP input (net/early_demux.h). Returns false, having done nothing, for any other.
 */
bool tcp_early_input(struct tcp *tcp, struct interface *interface, const struct link_queue *link,
                     struct packet *packet);

/* Socket calls and input only schedule output. tcp_flush() queues it on the links. */
bool tcp_has_output(const struct tcp *tcp);
void tcp_flush(struct tcp *tcp);

/*
 * The fast path of a request or reply, for a peer that busy-polls. If the only output is one
 * segment of a connection with nothing in flight, it goes to the driver first, and the clock is
 * read and the segment recorded while the peer works on it. Returns whether it did; tcp_flush()
 * must follow.
 */
typedef void time_updater(struct runtime *runtime);
bool tcp_send_lone_message(struct tcp *tcp, time_updater *update_time);

/* Tells pacing how long a poll took: a connection may get no other chance to send in that time. */
void tcp_record_poll_time(struct tcp *tcp, uint64_t duration);

/* Answers a link's tcp_flow_finder. `scope` is the index of its interface. */
bool tcp_find_flow(struct tcp *tcp, const struct tcp_flow_key *key, uint16_t scope,
                   struct tcp_flow_state *state);

/* Whether a closed socket still has something to deliver. */
bool tcp_is_lingering(const struct tcp *tcp);

/* The table of every socket that has a peer and is not closed, by `sheaf_socket.entry`. */
const struct table *tcp_connections(const struct tcp *tcp);

/* For the self-check: the first fault in any connection, or NULL. */
const char *tcp_audit(const struct tcp *tcp);

int tcp_open(struct tcp *tcp, struct sheaf_socket **socket);
unsigned tcp_events(struct sheaf_socket *socket);
int tcp_bind(struct sheaf_socket *socket, const struct endpoint *local);
int tcp_listen(struct sheaf_socket *socket, unsigned backlog);
int tcp_accept(struct sheaf_socket *socket, struct sheaf_socket **accepted);
int tcp_connect(struct sheaf_socket *socket, const struct endpoint *remote);
int tcp_intercept(struct sheaf_socket *socket, unsigned backlog);
int tcp_admit(struct sheaf_socket *socket);
int tcp_shutdown(struct sheaf_socket *socket);
void tcp_close(struct sheaf_socket *socket, bool reset);

ptrdiff_t tcp_send(struct sheaf_socket *socket, const void *data, size_t length);
ptrdiff_t tcp_recv(struct sheaf_socket *socket, void *data, size_t length);
int tcp_peek(struct sheaf_socket *socket, struct sheaf_span *spans, size_t count);
int tcp_consume(struct sheaf_socket *socket, size_t length);
int tcp_post_read(struct sheaf_socket *socket, void *buffer, size_t length,
                  sheaf_completion_handler *handler, void *context);
int tcp_post_write(struct sheaf_socket *socket, const void *buffer, size_t length,
                   sheaf_completion_handler *handler, void *context);
int tcp_cancel(struct sheaf_socket *socket, const void *buffer, const void *context);

/*
 * These implement their stack_ namesakes, and leave reading the clock and flushing to the stack.
 * Calls of api/ that need neither are defined in this folder directly.
 */
int tcp_connect_as(struct sheaf_socket *socket, const struct endpoint *local,
                   const struct endpoint *remote);
void tcp_reject(struct sheaf_socket *socket, int error, const struct ip_address *reporter);
void tcp_answer_keepalive(struct sheaf_socket *socket);
void tcp_pause_window(struct sheaf_socket *socket, bool paused);
void tcp_drop_unacknowledged(struct sheaf_socket *socket);
size_t tcp_peer_window_room(struct sheaf_socket *socket, size_t max);
struct socket_status tcp_status(const struct sheaf_socket *socket);
bool tcp_is_writable(struct sheaf_socket *socket);
size_t tcp_copy_queued(const struct sheaf_socket *socket, size_t offset, void *to, size_t length);
void tcp_cork(struct sheaf_socket *socket, bool corked);
bool tcp_port_may_be_used(struct tcp *tcp, uint16_t port);
bool tcp_connection_holds_port(const struct sheaf_socket *socket, const struct endpoint *local);
int tcp_mark_urgent(struct sheaf_socket *socket);
int tcp_set_stack_option(struct sheaf_socket *socket, enum stack_option option, uint64_t value);

int tcp_set_option(struct sheaf_socket *socket, enum sheaf_option option, uint64_t value);
int tcp_get_option(const struct sheaf_socket *socket, enum sheaf_option option, uint64_t *value);
void tcp_get_info(const struct sheaf_socket *socket, struct sheaf_tcp_info *info);

#endif
