/* Reads the command line of `sheaf switch`, and runs the bridge or router that it describes. */
#ifndef CLI_SWITCH_SWITCH_H
#define CLI_SWITCH_SWITCH_H

#include "process/log.h"

enum status switch_command(int count, char **words);

#endif
