/* Parses network prefixes and MAC addresses. <sheaf/host.h> has IP addresses and endpoints. */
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

#endif
