/* The end of a program's connections, which no kernel will see to once the program is gone. */
#ifndef PRELOAD_PROCESS_EXIT_H
#define PRELOAD_PROCESS_EXIT_H

#include <stdbool.h>

/* Once the links are open: a signal that ends the program will allow a farewell too. */
void farewell_prepare_for(void);

/*
 * Outside. Ends every outgoing stream, and leaves what the peers do not take at once to a lingering
 * process. Other threads' calls never return. False if data was lost, which it has said.
 */
bool exit_drain(void);

/* The same. If it returns true, the thread is inside until the exec() or the next call. */
bool exec_drain(void);
void exec_drain_cancel(void);

#endif
