/*
 * Finds the running Sheaf processes of our user, and reads their statistics. Every string in those
 * is terminated and printable.
 */
#ifndef STAT_CLIENT_H
#define STAT_CLIENT_H

#include "os/error.h"
#include "stat/protocol.h"

/* A call that fails sets `ended`, or else fills `error`. */
struct stat_client {
    pid_t pid;
    int fd;
    bool ended; /* the process has exited */
    struct sheaf_error error;
};

/* Zeroed, they are empty. The caller frees `items`. */
struct stat_list {
    void *items;
    size_t count;
    size_t room; /* in bytes */
};

/* Copies an item of `size` bytes to its end. False without memory. */
bool stat_list_append(struct stat_list *list, const void *item, size_t size);

/* Waits until a time of sheaf_now() at most. A negative `fd` never is. */
bool stat_is_readable_by(int fd, uint64_t deadline);

/* stat_client_close() must follow, whatever this returns. */
bool stat_client_open(struct stat_client *client, pid_t pid);
void stat_client_close(struct stat_client *client);

/* Sleeps until a time of sheaf_now(), but fails as soon as the process ends. */
bool stat_client_sleep(struct stat_client *client, uint64_t deadline);

bool stat_client_totals(struct stat_client *client, struct stat_totals *totals);

/* Of struct stat_link. */
bool stat_client_links(struct stat_client *client, struct stat_list *list);

/* Of struct stat_connection, in the order of their stacks and endpoints. */
bool stat_client_connections(struct stat_client *client, struct stat_list *list);

/* ---- In discovery.c ---- */

#define STAT_LISTED_MAX 256

/* Lists the processes that have a stack. Their count may be more than fit. */
size_t stat_find_all(pid_t pids[STAT_LISTED_MAX]);

/* A non-blocking socket whose other end has that process's stack, as our user; or -errno. */
int stat_connect(pid_t pid, struct sheaf_error *error);

/* Its command line, printable and possibly cut short. Returns `text`. */
const char *stat_process_title(pid_t pid, char *text, size_t size);

#endif
