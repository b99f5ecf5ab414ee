/*
 * Lets the processes of a run find the one that has the links. That process listens on an abstract
 * name, which only one socket can have, which is free again however its process ends, and which
 * neither chroot() nor setuid() hides. Anybody can connect to such a name or take it when it is
 * free, so both sides prove that they know the run's secret, which is in their environment.
 */
#ifndef PRELOAD_SHARED_RENDEZVOUS_H
#define PRELOAD_SHARED_RENDEZVOUS_H

#include "event/loop.h"

enum signed_thing {
    SIGNED_NAME,
    SIGNED_BY_SERVER,
    SIGNED_BY_CLIENT,
    SIGNED_LABEL,
    SIGNED_DATAGRAM,
};

/* Returns a number that only the processes of this run can compute. It needs no lock. */
uint64_t rendezvous_sign(enum signed_thing thing, uint64_t value);

/*
 * Returns a blocking SOCK_SEQPACKET connection to the process that has the links, once that has
 * accepted it. -ECONNREFUSED if there is none, and -EAGAIN if it is just ending. It uses no state,
 * so the child of a vfork() may call it.
 */
int rendezvous_connect(void);

/* Whether some process has the links. It uses no state either. */
bool rendezvous_is_claimed(void);

/* ---- In the process that has the links. These need the lock. ---- */

/* Takes the name. Returns 0, -EADDRINUSE if another process has it, or another -errno. */
int rendezvous_claim(void);

/* Starts to answer. Returns 0 or -errno. */
int rendezvous_serve(struct sheaf_loop *loop);

/* Sets what the loop calls when a process has proved itself, and waits for rendezvous_accept(). It
 * may be NULL. */
void rendezvous_set_handler(void (*handler)(void));

bool rendezvous_has_waiting(void);

/* Returns the next such connection, which is the caller's, or -EAGAIN. */
int rendezvous_accept(void);

/* Tells the process at the other end of that connection to go ahead, with 0, or to fail with
 * -errno. */
void rendezvous_answer(int fd, int error);

/* Stops answering. Returns the socket, which holds the name until the caller closes it, or -1. */
int rendezvous_detach(void);

/* Once the name is another process's. It closes nothing. */
void rendezvous_forget(void);

#endif
