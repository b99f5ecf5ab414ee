/* Reads the statistics of a running Sheaf. Every string in them is terminated and printable. */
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

#endif
