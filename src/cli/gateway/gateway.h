/* `sheaf gateway` serves the guests on the links that the user names, until a signal ends it. */
#ifndef CLI_GATEWAY_GATEWAY_H
#define CLI_GATEWAY_GATEWAY_H

#include "process/log.h"

enum status gateway_command(int count, char **words);

#endif
