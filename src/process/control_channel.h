/* What the processes that start a gateway tell each other, over pairs of sockets. */
#ifndef PROCESS_CONTROL_CHANNEL_H
#define PROCESS_CONTROL_CHANNEL_H

#include <stdbool.h>
#include <sys/types.h>

#include "os/unix_socket.h"

enum control_kind {
    CONTROL_CLOSED, /* not sent: the other end has closed */
    CONTROL_ERROR,  /* with `failure` */
    CONTROL_READY,  /* the sender has done its next step of starting */
    CONTROL_SIGNAL, /* to the keeper: `number`, which came from `sender`, or from the terminal */
    CONTROL_FINISH, /* to the keeper: end the command; to the gateway: deliver the rest and end */
    CONTROL_WAIT_STATUS, /* from the keeper: `number` is the command's new wait status */
};

#define SENDER_TERMINAL (-1)

struct note {
    enum control_kind kind;
    int number;
    pid_t sender;
    struct sheaf_error failure;
};

struct child {
    pid_t pid;   /* 0 if there is none */
    int channel; /* -1 once it is closed */
};

int control_open_channel(int ends[2], struct sheaf_error *error);

/* Like fork(). In both processes `child->channel` is then their own end. */
int control_fork(struct child *child, struct sheaf_error *error);

/* A receiver that has gone shows in the next control_receive(). */
void control_send(int channel, const struct note *note);

/* Waits for a note. */
struct note control_receive(int channel);

/* `descriptors` go with it, unless NULL, and stay the caller's. */
void control_send_ready(int channel, const struct descriptors *descriptors);
void control_send_error(int channel, const struct sheaf_error *error);

/* Waits for CONTROL_READY, and for `descriptors` unless that is NULL. `who` names the other end. */
int control_await_ready(int channel, const char *who, struct descriptors *descriptors,
                        struct sheaf_error *error);

#endif
