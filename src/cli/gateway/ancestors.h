/* The processes above this one, some of which kill it or what it leaves behind. */
#ifndef CLI_GATEWAY_ANCESTORS_H
#define CLI_GATEWAY_ANCESTORS_H

#define SUBREAPER_NAME "run-keeper" /* the parent of the command of a `sheaf run` */

/* How far up the nearest process of that name is: 1 for the parent, 0 if /proc shows none. */
unsigned process_find_ancestor(const char *name);

#endif
