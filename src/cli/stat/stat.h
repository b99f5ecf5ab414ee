/* sheaf stat: live figures of a running Sheaf. */
#ifndef CLI_STAT_STAT_H
#define CLI_STAT_STAT_H

#include "process/log.h"

enum status stat_command(int count, char **words);

#endif
