/* sheaf gateway: the gateway on links that the user names. */
#ifndef CLI_GATEWAY_GATEWAY_H
#define CLI_GATEWAY_GATEWAY_H

#include "process/log.h"

enum status gateway_command(int count, char **words);

#endif
