/* The process of a run that is the gateway. It stays in the host's namespaces. */
#ifndef CLI_RUN_GATEWAY_PROCESS_H
#define CLI_RUN_GATEWAY_PROCESS_H

#include "cli/gateway/options.h"

/*
 * For a new child process, which becomes the leader of a session. It takes the TAP device from
 * `channel`, answers once it is confined, and serves until CONTROL_FINISH or the channel's end.
 */
enum status gateway_process_main(int channel, const struct gateway_options *options);

#endif
