/* Formats an endpoint for messages and reports. */
#ifndef CONFIG_ENDPOINT_TEXT_H
#define CONFIG_ENDPOINT_TEXT_H

#include <sheaf/host.h>

struct endpoint_text {
    char host[SHEAF_ADDRESS_TEXT_SIZE];
    char both[SHEAF_ADDRESS_TEXT_SIZE + sizeof " port 65535"];
};

struct endpoint_text endpoint_text(const struct sheaf_endpoint *endpoint);

#endif
