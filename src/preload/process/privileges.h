/* Takes from the sheaf-stack process, which parses what the network sends, what it does not need.
 */
#ifndef PRELOAD_PROCESS_PRIVILEGES_H
#define PRELOAD_PROCESS_PRIVILEGES_H

/*
 * For a process with one thread. The effective user stays, since a ring's socket, `sheaf stat` and
 * the next program on the links all know the process by it.
 */
void privileges_drop(void);

#endif
