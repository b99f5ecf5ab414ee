/* Questions about addresses, and endpoints as text. */
#ifndef CONFIG_ENDPOINT_TEXT_H
#define CONFIG_ENDPOINT_TEXT_H

#include <sheaf/host.h>

struct endpoint_text {
    char host[SHEAF_ADDRESS_TEXT_SIZE];
    char both[SHEAF_ADDRESS_TEXT_SIZE + sizeof " port 65535"];
};

struct endpoint_text endpoint_text(const struct sheaf_endpoint *endpoint);
bool endpoint_is_link_local(const struct sheaf_address *address);
bool endpoint_same_host(const struct sheaf_endpoint *a, const struct sheaf_endpoint *b);

#endif
