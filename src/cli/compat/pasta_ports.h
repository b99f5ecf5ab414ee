/* This module parses the port specs of pasta's -t and -u into forwarded ports. */
#ifndef CLI_COMPAT_PASTA_PORTS_H
#define CLI_COMPAT_PASTA_PORTS_H

#include "daemon/daemon.h"

/*
 * Adds [ADDR[%INTERFACE]/]PORTS[:PORTS][,...][,~PORTS]... to the options' mappings. Without an
 * address it listens in each family that the guest has.
 */
bool pasta_ports_add(const char *spec, bool udp, struct daemon_options *options,
                     struct sheaf_error *error);

#endif
