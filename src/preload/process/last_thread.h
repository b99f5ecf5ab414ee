/* Ending a process whose own threads have all ended. */
#ifndef PRELOAD_PROCESS_LAST_THREAD_H
#define PRELOAD_PROCESS_LAST_THREAD_H

/* In the main thread: at the start, and again in the child of a fork. */
void last_thread_prepare_for(void);

#endif
