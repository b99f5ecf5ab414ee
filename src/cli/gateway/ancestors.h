/* Whether a process that this one leaves behind would be killed. */
#ifndef CLI_GATEWAY_ANCESTORS_H
#define CLI_GATEWAY_ANCESTORS_H

#include <stdbool.h>

/* Whether we descend from the command of a `sheaf run`. It reads /proc. */
bool ancestors_include_run(void);

#endif
