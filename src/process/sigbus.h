/* Keeps the command alive when a guest's memory shrinks under it. */
#ifndef PROCESS_SIGBUS_H
#define PROCESS_SIGBUS_H

#include <sheaf/host.h>

/* Catches SIGBUS, and lets the loop's links take such memory. For one loop of a process. */
void sigbus_protect_links(struct sheaf_loop *loop);

#endif
