/* This module keeps the process alive when a guest truncates the memory that it has shared. */
#ifndef PROCESS_SIGBUS_H
#define PROCESS_SIGBUS_H

#include <sheaf/host.h>

/* Catches SIGBUS, so that the loop's links may map such memory. Call it for only one loop. */
void sigbus_protect_links(struct sheaf_loop *loop);

#endif
