/* sheaf switch: a learning bridge, or an IP router. */
#ifndef CLI_SWITCH_SWITCH_H
#define CLI_SWITCH_SWITCH_H

#include "process/log.h"

enum status switch_command(int count, char **words);

#endif
