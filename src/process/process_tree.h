/* Ends what the command leaves behind. */
#ifndef PROCESS_PROCESS_TREE_H
#define PROCESS_PROCESS_TREE_H

/* Makes orphaned descendants the caller's children, however they detach themselves. */
void process_become_subreaper(void);

/* Kills and reaps all descendants. */
void process_kill_descendants(void);

/* The same, but only for children in another user namespace, and their descendants. */
void process_kill_other_userns(void);

#endif
