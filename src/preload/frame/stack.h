/* The process's stack, as the frame itself sees it. All of this needs the lock. */
#ifndef PRELOAD_FRAME_STACK_H
#define PRELOAD_FRAME_STACK_H

#include <sheaf/host.h>

/* NULL while links_stack() is. */
extern struct sheaf_loop *process_loop __attribute__((visibility("hidden")));

/* How many bytes a vanished peer never acknowledged, unless the program knows. Only told once. */
uint64_t links_take_losses(void);

/* In a lingering process: shows the stack to `sheaf stat`, and offers its links to others. */
void process_adopt_stack(void);

/* There, after connections may have ended. Returns whether other processes use the links. */
bool process_review_shares(void);

/* Resets what is still connected, and closes the links. No object may be used afterwards. */
void links_close(void);

/* The stack is another process's since a fork: it is left as it is, and never touched again. */
void links_forget(void);

#endif
