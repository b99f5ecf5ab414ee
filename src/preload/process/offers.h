/*
 * Offers the links of a sheaf-linger process to the next program. The sockets, which
 * config/linger_link.h names, last as long as the process. It closes the links first, so a program
 * that is turned away then finds its link free.
 */
#ifndef PRELOAD_PROCESS_OFFERS_H
#define PRELOAD_PROCESS_OFFERS_H

#include <stdbool.h>

/* The stack must open no more connections. */
void offers_start(void);

/* Frees the ports of connections that have ended. Returns whether other processes use the links. */
bool offers_update(void);

#endif
