/*
 * Converts addresses, endpoints and prefixes to and from text. The calls for IP addresses and
 * endpoints are public, and are declared in <sheaf/host.h>.
 */
#ifndef CONFIG_ADDRESS_TEXT_H
#define CONFIG_ADDRESS_TEXT_H

#include <sheaf/host.h>

#include "base/address.h"

enum prefix_result {
    PREFIX_VALID,
    PREFIX_NO_LENGTH,  /* a bare address; the length is set to 32 or 128 */
    PREFIX_BAD_LENGTH, /* the address is valid, and is set */
    PREFIX_BAD_ADDRESS,
};

/* ADDRESS[/LENGTH], with any spaces around each part. Bits beyond the length are kept. */
enum prefix_result prefix_parse(const char *text, struct sheaf_address *address, unsigned *length);

/* Reads the Ethernet address of one host. Returns NULL, or what is wrong with it. */
const char *mac_parse(const char *text, struct mac_address *mac);

struct endpoint_text {
    char host[SHEAF_ADDRESS_TEXT_SIZE];
    char both[SHEAF_ADDRESS_TEXT_SIZE + sizeof " port 65535"];
};

/* For messages and reports. */
struct endpoint_text endpoint_text(const struct sheaf_endpoint *endpoint);

#endif
