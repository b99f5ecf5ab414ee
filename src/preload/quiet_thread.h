/* Threads that the program's signals must not reach. */
#ifndef PRELOAD_QUIET_THREAD_H
#define PRELOAD_QUIET_THREAD_H

#include <pthread.h>

/* It is detached unless `attributes` differ. Returns -errno. */
int start_quiet_thread(const pthread_attr_t *attributes, void *(*run)(void *), void *argument);

#endif
