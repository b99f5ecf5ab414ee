/* sheaf exec: an unmodified program's sockets on Sheaf. */
#ifndef CLI_EXEC_EXEC_H
#define CLI_EXEC_EXEC_H

#include "process/log.h"

/* Becomes the command, so it returns only after a failure of its own, or --help. */
enum status exec_command(int count, char **words);

#endif
