/* Ends what the command leaves behind. */
#ifndef PROCESS_PROCESS_TREE_H
#define PROCESS_PROCESS_TREE_H

/* Makes orphaned descendants the caller's children, however they detach themselves. */
void offspring_adopt(void);

/* Kills and reaps all descendants. */
void offspring_end_all(void);

/* The same, but only for children in another user namespace, and their descendants. */
void offspring_end_guests(void);

#endif
