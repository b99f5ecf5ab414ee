/*
 * This module forks a child with a control channel: a pair of sockets over which the two processes
 * send each other short messages and descriptors. All calls block.
 */
#ifndef PROCESS_CONTROL_CHANNEL_H
#define PROCESS_CONTROL_CHANNEL_H

#include <sys/types.h>

#include "os/error.h"
#include "os/unix_socket.h"

enum control_kind {
    CONTROL_CLOSED,      /* never sent: the other end has closed */
    CONTROL_ERROR,       /* the sender has failed with `error` */
    CONTROL_READY,       /* the sender has done its next step of starting */
    CONTROL_SIGNAL,      /* pass on the signal `number`, which came from `sender` */
    CONTROL_FINISH,      /* end the command, or drain and exit */
    CONTROL_WAIT_STATUS, /* `number` is the command's new wait status */
};

#define SENDER_TERMINAL (-1)

struct control_message {
    enum control_kind kind;
    int number;
    pid_t sender; /* or SENDER_TERMINAL */
    struct sheaf_error error;
    struct descriptors descriptors; /* they travel with it, and the sender keeps its own */
};

struct child {
    pid_t pid;   /* 0 if there is none */
    int channel; /* -1 once it is closed */
};

/* Like fork(), but it returns -errno. In each process `child->channel` is then its own end. */
int control_fork(struct child *child, struct sheaf_error *error);

/* If the receiver has gone, that shows in the next control_receive(). */
void control_send(int channel, const struct control_message *message);
void control_send_kind(int channel, enum control_kind kind);
void control_send_error(int channel, const struct sheaf_error *error);

/* It closes any descriptors that come with the message. */
struct control_message control_receive(int channel);

/*
 * Waits for CONTROL_READY. Unless `ready` is NULL, that must bring descriptors, which the caller
 * closes. Returns 0, or -errno with the sender's error. `sender` names the other process.
 */
int control_await_ready(int channel, const char *sender, struct control_message *ready,
                        struct sheaf_error *error);

#endif
