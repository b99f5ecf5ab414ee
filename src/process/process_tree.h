/* This module finds a process's ancestors, and adopts and kills its descendants, through /proc. */
#ifndef PROCESS_PROCESS_TREE_H
#define PROCESS_PROCESS_TREE_H

/* How far up the nearest process of that name is: 1 for the parent, 0 if /proc shows none. */
unsigned process_find_ancestor(const char *name);

/* Makes orphaned descendants the caller's children, however they detach themselves. */
void process_become_subreaper(void);

/* Kills and reaps all descendants. */
void process_kill_descendants(void);

/* The same, but only for children in another user namespace, and their descendants. */
void process_kill_other_userns(void);

#endif
