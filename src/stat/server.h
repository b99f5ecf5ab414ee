/*
 * Serves statistics to `sheaf stat`, from inside the process that is being watched. It listens on
 * an abstract Unix socket, which leaves no file behind and which other network namespaces cannot
 * reach.
 *
 * Once it is made it opens no file. Beside the loop's system calls it then uses accept4,
 * getsockopt(SO_PEERCRED), recvfrom, sendto and close.
 */
#ifndef STAT_SERVER_H
#define STAT_SERVER_H

#include <sheaf/host.h>

#include "base/list.h"

struct stat_server;

/* A stack whose statistics are served. Embed it. */
struct stat_source {
    struct list_node node;
    struct sheaf_stack *stack;
    uint32_t number;
};

/*
 * Call it in the process that runs the loop, in its final user namespace, while /proc is readable.
 * There the user must be mapped, and not to the overflow id (65534), as which unmapped users
 * appear: otherwise every reader is refused. Returns 0 or -errno.
 */
int stat_server_new(struct sheaf_loop *loop, struct stat_server **server);

/* Before the loop is freed. Accepts NULL. */
void stat_server_free(struct stat_server *server);

void stat_server_add(struct stat_server *server, struct stat_source *source,
                     struct sheaf_stack *stack);

/* Before the stack is freed, unless the server went first. Its counts stay in the totals. */
void stat_server_remove(struct stat_server *server, struct stat_source *source);

#endif
