/* Keeps our background thread and the standby in step with the program's rights. */
#ifndef PRELOAD_PROCESS_RIGHTS_H
#define PRELOAD_PROCESS_RIGHTS_H

#include <stdbool.h>

/* Outside: starts both anew, if the stack is in this process. It keeps errno. */
void rights_restart(void);

/* Whether this system call can change them. */
bool rights_may_change(long number);

/* Makes such a call as syscall() does. Call it outside. */
long rights_system_call(long number, long first, long second, long third);

#endif
