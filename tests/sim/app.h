/*
 * An app is the simulated application at one end of a TCP connection. It acts only on events,
 * completions and its own pauses, so a wake-up that the stack forgets shows as a stall.
 */
#ifndef TESTS_SIM_APP_H
#define TESTS_SIM_APP_H

#include "sim/node.h"

#define OPTION_COUNT (SHEAF_USER_TIMEOUT + 1)

enum io_mode {
    IO_PLAIN = 0x1,
    IO_POSTED = 0x2,
    IO_PEEK = 0x4, /* for reading only */
};

/* How an app uses one direction. */
struct io_plan {
    unsigned modes; /* enum io_mode */
    size_t size;    /* of a call */
    bool uneven;    /* then `size` is only the largest */
    unsigned depth; /* requests posted at once */
    uint64_t delay; /* before the first call */
    uint32_t pause; /* the chance of one after each call */
    uint64_t pause_time;
    uint32_t cancel; /* likewise */
};

enum ending {
    END_SHUT_AND_WAIT,  /* shuts down, and closes on SHEAF_FINISHED */
    END_SHUT_AND_LEAVE, /* shuts down, and closes at the end of the incoming stream */
    END_FOLLOW,         /* closes at the end of the incoming stream, without a shutdown */
    END_REPLY,          /* the same, and writes nothing before then */
    END_COUNT_BYTES,    /* closes once it has the bytes that it expects */
};

struct app_plan {
    uint64_t total; /* bytes to send */
    struct io_plan writing;
    struct io_plan reading;
    enum ending ending;
    bool uses_link_memory; /* it posts writes from sheaf_buffer_new() when it can */
    bool eager;            /* it does not wait to be connected */
    uint64_t quit_step;    /* if not 0: it quits after this many calls, events and completions */
    uint64_t quit_delay;   /* if not 0: or after this long */
    bool aborts;           /* when it quits; else it closes */
    uint64_t options[OPTION_COUNT];
};

struct direction {
    uint64_t bytes; /* accepted by the stack, or received from it */
    bool ready;     /* announced, with no -EAGAIN since */
    bool ended;     /* shut down, or read to its end */
    struct alarm pause;
    struct list requests;
    unsigned request_count;
};

struct conversation;
struct port;

struct app {
    struct world *world;
    struct node *node;
    struct conversation *conversation;
    struct app *other;
    struct app_plan app_plan;
    char name[16];
    uint64_t origin; /* of its stream in the payload */

    struct sheaf_socket *socket;
    struct direction out;
    struct direction in;
    struct alarm quit;
    uint64_t steps;
    uint64_t ended_at;               /* when it read the end of the stream */
    struct sheaf_tcp_info last_info; /* as it left */
    int error;
    bool started;
    bool connected;
    bool finished; /* it saw SHEAF_FINISHED */
    bool closed;
    bool aborted;
    bool in_call; /* no handler may run */
};

struct request {
    struct list_node entry;
    struct app *app;
    uint8_t *block;
    uint8_t *buffer;
    size_t length;
    bool cancelled;
    bool in_link_memory;
};

void app_init(struct app *app, struct conversation *conversation, struct node *node,
              const struct app_plan *app_plan);

/* Sets those that are not 0. False without memory. */
bool set_options(struct world *world, struct sheaf_socket *socket,
                 const uint64_t options[OPTION_COUNT]);

/* Takes a socket that was accepted or is connecting. */
void app_start(struct app *app, struct sheaf_socket *socket);
void app_leave(struct app *app, bool abort);
struct port *app_port(const struct app *app);
struct sheaf_tcp_info app_info(const struct app *app);

/* ---- For the app's own files ---- */

/* Does all that its plan and the announced events allow. */
void app_act(struct app *app);
void app_write(struct app *app);
void app_read(struct app *app);

/* Counts a step. False if the app has no socket any more. */
bool app_step(struct app *app, const char *what, ptrdiff_t result);
void app_note_error(struct app *app, const char *call, int error);

/* Handles a call's error: waits for an event or for memory, or notes that the connection failed. */
void app_refused(struct app *app, struct direction *direction, const char *call, int error);

void app_pause(struct app *app, struct direction *direction, uint64_t duration);
void app_maybe_pause(struct app *app, struct direction *direction, const struct io_plan *io_plan);
enum io_mode io_plan_mode(struct world *world, const struct io_plan *io_plan);
size_t io_plan_size(struct world *world, const struct io_plan *io_plan);

/* A buffer between guards, at any alignment; in the memory of `link` if there is one with room. */
struct request *guarded_request(struct app *app, struct sheaf_link *link, size_t length);

/* Checks the guards, and scribbles over the first `used` bytes. */
void request_free(struct request *request, size_t used);
void request_posted(struct direction *direction, struct request *request);

/* Checks a completion's order and buffer, and takes the request off its list. */
void request_completed(struct direction *direction, struct request *request,
                       const struct sheaf_completion *completion);

#endif
