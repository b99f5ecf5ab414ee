/*
 * Offers the links of a sheaf-linger process to the next program, on the sockets that
 * config/linger_link.h names. The offers last as long as the process, which closes the links first:
 * a program that is turned away then finds its link free.
 */
#ifndef PRELOAD_PROCESS_LINGER_OFFER_H
#define PRELOAD_PROCESS_LINGER_OFFER_H

#include <stdbool.h>

/* Offers those links that others can use. The stack must open no more connections. */
void linger_offer_links(void);

/* Frees the ports of connections that have ended. Returns whether other processes use the links. */
bool linger_offers_update(void);

#endif
