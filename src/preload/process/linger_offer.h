/*
 * Offers a link of a sheaf-linger process to the next program, on the sockets that
 * config/linger_link.h names. An offer lasts as long as its process, which closes the link first:
 * a program that is turned away then finds the link free.
 */
#ifndef PRELOAD_PROCESS_LINGER_OFFER_H
#define PRELOAD_PROCESS_LINGER_OFFER_H

#include <sheaf/core.h>

struct linger_offer;

/* The stack must open no more connections. Returns NULL if others cannot use such a link. */
struct linger_offer *linger_offer_new(struct sheaf_link *link, const char *spec_text);

/*
 * Frees the addresses and ports of connections that have ended for others to use. Returns whether
 * other processes depend on this one.
 */
bool linger_offer_update(struct linger_offer *offer);

#endif
