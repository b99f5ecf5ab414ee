/* Notices the calls after which this library's system calls may be fatal, or reach nobody. */
#ifndef PRELOAD_LOCAL_CONFINEMENT_H
#define PRELOAD_LOCAL_CONFINEMENT_H

/* Returns all connections to the kernel for good, before a call whose effects we cannot follow. */
void process_abandon_sockets(void);

/* The same for all later connections too. */
void process_confine(void);

#endif
