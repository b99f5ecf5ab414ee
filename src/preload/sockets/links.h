/* Opens and closes the process's one stack, on the links that `sheaf exec` named. Use the lock. */
#ifndef PRELOAD_SOCKETS_LINKS_H
#define PRELOAD_SOCKETS_LINKS_H

#include <sheaf/host.h>

#define LINKS_ELSEWHERE 1

/*
 * Opens the links unless they are open, without dropping the lock, and sets `process_stack`. A ring
 * may come up later. If another process has them, it opens the channel to that one instead and
 * returns LINKS_ELSEWHERE. If it fails, it logs why and returns -ENETDOWN or -EMFILE.
 */
int links_open(void);

/* Adds the loopback link that the stack needs to reach its own addresses, unless it has one. */
void links_open_loopback(void);

/* Returns the link that was opened from this spec of the settings. */
struct sheaf_link *links_at(size_t index);

/* Whether the links have had a peer and now have none, not even one that is paused. */
bool links_have_lost_peers(void);

/* Returns how many bytes a vanished peer never acknowledged, since this was last called. */
uint64_t links_take_losses(void);

/* In the process that the stack has moved to: answers `sheaf stat` under its own ID too. */
void links_take_over(void);

/* Once no program will use this stack again: lets the next process claim the links. */
void links_retire(void);

/* Resets what is still connected, and closes the links. No file may be used afterwards. */
void links_close(void);

/* After a fork has given the stack to another process: leaves it untouched from now on. */
void links_forget(void);

#endif
