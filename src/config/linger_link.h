/*
 * The links of a lingering process, which only delivers what an ended program wrote. The next
 * program of the same user that opens one of them is led through that process.
 */
#ifndef CONFIG_LINGER_LINK_H
#define CONFIG_LINGER_LINK_H

#include <sheaf/host.h>

#include "config/spec.h"

struct share;

/* NULL unless a lingering process offers this link. It may take the impairment out of `spec`. */
struct link_queue *linger_link_open(struct sheaf_stack *stack, struct spec *spec);

/* Whether a link that was joined is down for good. */
bool linger_link_is_gone(const struct sheaf_link *link);

/*
 * For a stack that will open no more connections: lets others use the link that was opened from
 * `spec`. NULL if it is of no use to them, or without memory; the calls below accept that. A share
 * lasts as long as its process, which frees the link first: whoever is turned away finds it free.
 */
struct share *share_new(struct sheaf_stack *stack, struct sheaf_link *link,
                        const struct spec *spec);

/* Frees the addresses and ports of connections that have ended. */
void share_update(struct share *share);

/* Whether other processes depend on this one. */
bool share_is_in_use(const struct share *share);

#endif
