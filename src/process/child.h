/* What the processes that start a gateway tell each other, over pairs of sockets. */
#ifndef PROCESS_CHILD_H
#define PROCESS_CHILD_H

#include <stdbool.h>
#include <sys/types.h>

#include "os/unix_socket.h"

enum note_kind {
    NOTE_GONE,    /* not sent: the other end has closed */
    NOTE_FAILED,  /* with `failure` */
    NOTE_READY,   /* the sender has done its next step of starting */
    NOTE_SIGNAL,  /* to the keeper: `number`, which came from `sender`, or from the terminal */
    NOTE_FINISH,  /* to the keeper: end the command; to the gateway: deliver the rest and end */
    NOTE_CHANGED, /* from the keeper: `number` is the command's new wait status */
};

#define SENDER_TERMINAL (-1)

struct note {
    enum note_kind kind;
    int number;
    pid_t sender;
    struct failure failure;
};

struct child {
    pid_t pid;   /* 0 if there is none */
    int channel; /* -1 once it is closed */
};

int note_open_channel(int ends[2], struct failure *failure);

/* Like fork(). In both processes `child->channel` is then their own end. */
int note_fork(struct child *child, struct failure *failure);

/* A receiver that has gone shows in the next note_receive(). */
void note_send(int channel, const struct note *note);

/* Waits for a note. */
struct note note_receive(int channel);

/* `descriptors` go with it, unless NULL, and stay the caller's. */
void note_send_ready(int channel, const struct descriptors *descriptors);
void note_send_failure(int channel, const struct failure *failure);

/* Waits for NOTE_READY, and for `descriptors` unless that is NULL. `who` names the other end. */
int note_await_ready(int channel, const char *who, struct descriptors *descriptors,
                     struct failure *failure);

#endif
