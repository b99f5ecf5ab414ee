/* This module acts on the calling process as a whole: its signals, descriptors and children. */
#ifndef PROCESS_PROCESS_H
#define PROCESS_PROCESS_H

#include <signal.h>

#include <sheaf/host.h>

/* The exit statuses that a shell would give. */
#define STATUS_CANNOT_RUN 126
#define STATUS_NOT_FOUND 127

/* Replaces the process with the user's command, or explains why not and exits with one of those. */
_Noreturn void exec_or_exit(char **words);

/* Blocks all signals, and returns that set. */
sigset_t process_block_signals(void);

/* Catches SIGBUS, so that a guest of this one loop may truncate the memory that it has shared. */
void sigbus_protect_links(struct sheaf_loop *loop);

/*
 * Closes all that the process inherited, except stderr, so that a pipe ends when its real user
 * closes it. Descriptors that close on exec are taken to be the process's own, and stay.
 */
void descriptors_drop_inherited(void);

/* Closes every descriptor but these two, which may be the same. */
void descriptors_keep_only(int one, int other);

/* Raises RLIMIT_NOFILE to its hard limit. */
void descriptors_raise_limit(void);

/* How far up the nearest process of that name is: 1 for the parent, 0 if /proc shows none. */
unsigned process_find_ancestor(const char *name);

/* Kills and reaps a subreaper's descendants: all, or those in another user namespace. */
void process_kill_descendants(bool only_other_userns);

#endif
