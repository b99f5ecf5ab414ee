/*
 * Relays between a socket of the stack and a Unix socket, whose other end is the programs' shared
 * socket (shared/shared.h). This runs in the stack's process, which has one thread.
 *
 * That process uses the stack's sockets as a program would, through this library's own entry
 * points, so Linux's behaviour is written once. It is inside except for those calls. They run the
 * loop, so handlers only schedule relays, and the main loop in server.c runs them.
 */
#ifndef PRELOAD_RELAY_RELAY_H
#define PRELOAD_RELAY_RELAY_H

#include "base/hash_table.h"
#include "event/loop.h"
#include "preload/shared/message.h"
#include "preload/sockets/socket.h"

/* Evaluates a call of libc's outside, and gives its result or a negated errno. */
#define OUTSIDE(call)                              \
    (__extension__({                               \
        preload_leave();                           \
        const int result_ = or_errno((int)(call)); \
        preload_enter();                           \
        result_;                                   \
    }))

/* The sockets that a request may carry to name a relay. */
enum relay_key {
    KEY_SHARED,
    KEY_PLACEHOLDER, /* while other processes hold it */
    KEY_REAL,        /* the kernel's socket on the wildcard address */
    KEY_COUNT
};

enum relay_role {
    ROLE_IDLE, /* a stream that neither listens nor connects yet */
    ROLE_CONNECTING,
    ROLE_CONNECTED,
    ROLE_LISTENING,
    ROLE_DATAGRAM,
};

struct relay {
    struct socket *socket; /* held */
    int fd;                /* this process's descriptor for it */
    int end;               /* our end of the Unix socket; both are -1 until it is claimed */
    int unclaimed;         /* the programs' end, while a placeholder may yet be claimed; else -1 */
    enum relay_role role;
    struct list_node node; /* in the list of those that are scheduled */
    struct wait_entry entry;
    struct poller_watch watch;
    struct relay_name {
        struct table_node node;
        uint64_t cookie; /* 0 if there is none */
        struct relay *relay;
    } keys[KEY_COUNT];

    /* What `end` has reported */
    bool has_input;
    bool input_ended;
    bool is_closed; /* or shut down in both directions */
    bool is_full;

    /* For a stream: see stream.c */
    size_t kept;
    bool has_small_buffer;
    bool is_amid_long_write; /* the stack has taken only a part of it */
    bool has_sent;
    bool sent_fin;
    bool passed_fin;
    bool connect_blocks;

    /* For a listener on the wildcard address: see packets.c */
    bool is_lent;
    bool takes_from_kernel;
    bool sent_notice;

    /* For the others: a message that `end` had no room for */
    void *pending;
    size_t pending_length;
    int pending_fd;
};

/* A buffer for one relay at a time. */
#define RELAY_BUFFER_SIZE (256 * KIB)
extern uint8_t relay_buffer[RELAY_BUFFER_SIZE] __attribute__((visibility("hidden")));

/* Makes a relay for each socket that the stack brought along. Returns 0 or -errno. */
int relays_take_over(void);

size_t relay_count(void);

void relay_schedule(struct relay *relay);

/* Runs it again in a while, after a lack of descriptors or memory. */
void relay_retry_later(struct relay *relay);

/* Moves what it can now, and frees the relay if it has ended. */
void relay_run(struct relay *relay);

/* Runs those that are scheduled now. Returns whether more are scheduled. */
bool relays_run(void);

/* Notices all that the programs have closed so far, so that the ports are free. */
void relays_catch_up(void);

/* Returns the relay that the kernel's socket with this cookie names, and by which key, or NULL. */
struct relay *relay_find(uint64_t cookie, enum relay_key *key);

/*
 * Makes a relay for the socket `fd` of this process, which it takes. Returns the programs' end, or
 * -errno. `flags` are that end's for F_SETFL.
 */
int relay_open(int fd, int flags, struct relay **made);

/* Returns a new descriptor for the programs' end of a relay that `placeholder` names, or -errno. */
int relay_claim(struct relay *relay, enum relay_key key, int placeholder);

/* Call it after bind(), listen() or connect(). `shared` is the programs' end. */
void relay_update_role(struct relay *relay, int shared);

/* Closes both sides. The stack's side, and the relay, stay while a placeholder may be claimed. */
void relay_free(struct relay *relay);

/* Labels our end with the socket's names. */
void relay_label(const struct relay *relay, enum label_kind kind, int error);

/* The kernel doubles the size, after limiting it to wmem_max. */
void relay_set_send_buffer(int fd, int size);

/* Says whether `end` lacks room, so that the relay runs when it has some. */
void relay_set_full(struct relay *relay, bool is_full);

/* ---- Each of these moves what it can, and returns false once the relay is to be freed ---- */

bool relay_stream(struct relay *relay);    /* stream.c */
bool relay_listener(struct relay *relay);  /* packets.c */
bool relay_datagrams(struct relay *relay); /* packets.c */

enum send_extent {
    SEND_BATCH,
    SEND_ALL,        /* that the link has room for */
    SEND_REGARDLESS, /* of that, because the socket is about to change or close */
};

/* Sends the datagrams that the programs have written. Returns false if one waits for room. */
bool relay_send_datagrams(struct relay *relay, enum send_extent extent);

/* Prepares a stream that has begun to connect, or is connected. */
void relay_stream_begin(struct relay *relay, int shared);

/* Gives the stack what the programs have written. Returns false if some of it has to wait. */
bool relay_stream_flush(struct relay *relay);

/* Sizes a stream's Unix socket by the socket's options. */
void relay_size_buffers(struct relay *relay, int shared);

/* Returns how many bytes the programs have written that the stack has yet to take. */
size_t relay_stream_backlog(const struct relay *relay);

#endif
