/*
 * Implements socket options. An option takes effect or setsockopt() fails. The placeholder checks
 * and rounds each value, so errors and what is read back are Linux's own. The options that affect
 * Sheaf are also kept here, for an accepted socket to inherit and for the hot paths to read.
 */
#ifndef PRELOAD_SOCKETS_OPTIONS_H
#define PRELOAD_SOCKETS_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/time.h>

#include "preload/sockets/option_list.h"

struct socket;

union option_value {
    char name[16];
    int number;
    uint64_t rate;
    struct linger linger;
    struct timeval time;
};

struct options {
    bool changes_receiving; /* an option with RECEIVES has been set */
    int numbers[OPTION_COUNT];
    union option_value values[WIDE_OPTION_COUNT];
    uint64_t chosen[(OPTION_COUNT + 63) / 64]; /* a bit for each that the program has set */
};

static inline bool options_include(const struct options *options, enum option option)
{
    return options->chosen[option / 64] >> option % 64 & 1;
}

/* ---- The table (option_list.c) ---- */

struct option_row {
    int level;
    int name;
    unsigned flags; /* enum option_flag */
    socklen_t size;
};

extern const struct option_row option_rows[OPTION_COUNT] __attribute__((visibility("hidden")));

/* Returns OPTION_COUNT if the option has no row. */
enum option option_find(int level, int name);

/* Whether an option without a row needs nothing of Sheaf when it is set to this value. */
bool option_is_harmless(int level, int name, const void *value, socklen_t length);

/* Returns the name of an option that Sheaf lacks, in `text` if it has to be made up. */
const char *option_name(int level, int name, char text[32]);

/* ---- Setting and getting (options.c) ---- */

bool option_is_for(const struct socket *socket, enum option option);

/* Leaves the value as it is if the kernel's socket lacks the option, as one for MPTCP may. */
void option_read(int fd, enum option option, struct options *options);

void options_store(struct options *options, enum option option, union option_value value);
void options_choose(struct options *options, enum option option);

/* Logs why Sheaf cannot honour this value of a listed option and returns a negated errno, or 0. */
int option_check(const struct socket *socket, enum option option, union option_value value);

/* Logs the options that stop working as the socket becomes a shared one. */
void options_report_ending(const struct socket *socket);

/* Gives an accepted socket the options that its listener had when the connection arrived. */
void options_inherit(struct socket *accepted, struct socket *listener);

/* For a socket that listens no longer. */
void options_forget_arrivals(struct socket *listener);

/* ---- What they do (option_effects.c) ---- */

/* Returns 0 or -ENOMEM. */
int option_apply(struct socket *socket, enum option option);

/* Applies those that the program has set to a new handle. */
void options_apply(struct socket *socket);

/* ---- Options that are set before a socket moves to Sheaf (early_options.c) ---- */

/* Call it outside, after a successful setsockopt() on the kernel's socket `fd`. */
void options_note(int fd, int level, int name, const void *value, socklen_t length);

/* Takes over what was set on `fd`. If Sheaf lacks some of that, it logs it and returns
 * -ENOPROTOOPT. */
int options_adopt(struct socket *socket, int fd);

/* ---- The socket's state in Linux's terms (info.c) ---- */

/* Room for Linux's struct tcp_info, whose header cannot be included beside libc's. */
#define ANSWER_SIZE_MAX 512

union answer {
    int number;
    char bytes[ANSWER_SIZE_MAX];
};

/* Returns the answer's size, or 0 if this option does not come from the stack. */
socklen_t info_get_option(struct socket *socket, int level, int name, union answer *answer);

/* Answers the requests about a socket's queues. Returns -ENOTTY for any other. */
int info_ioctl(struct socket *socket, unsigned long request, void *answer);

#endif
