/* The end of a program's connections, which no kernel will see to once the program is gone. */
#ifndef PRELOAD_FRAME_FAREWELL_H
#define PRELOAD_FRAME_FAREWELL_H

#include <stdbool.h>

/* Once the links are open: a signal that ends the program will allow a farewell too. */
void farewell_prepare_for(void);

/*
 * Outside. Ends every outgoing stream, and leaves what the peers do not take at once to a lingering
 * process. Other threads' calls never return. False if data was lost, which it has said.
 */
bool farewell_before_exit(void);

/* The same. If it returns true, the thread is inside until the exec() or the next call. */
bool farewell_before_exec(void);
void farewell_after_failed_exec(void);

#endif
