#include "config/address_text.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>

#include "config/address.h"
#include "config/number.h"
#include "config/text.h"
#include "wire/ethernet.h"

int sheaf_address_parse(const char *text, struct sheaf_address *address)
{
    struct ip_address parsed;
    uint8_t v4[IPV4_ADDRESS_SIZE];
    if (inet_pton(AF_INET, text, v4) == 1)
        parsed = ip_from_v4(v4);
    else if (inet_pton(AF_INET6, text, parsed.bytes) != 1)
        return -EINVAL;
    *address = address_from_ip(parsed);
    return 0;
}

const char *sheaf_address_format(const struct sheaf_address *address,
                                 char text[SHEAF_ADDRESS_TEXT_SIZE])
{
    const struct ip_address ip = address_to_ip(address);
    if (ip_is_v4(&ip))
        return inet_ntop(AF_INET, ip.bytes + IPV4_MAPPED_OFFSET, text, SHEAF_ADDRESS_TEXT_SIZE);
    return inet_ntop(AF_INET6, ip.bytes, text, SHEAF_ADDRESS_TEXT_SIZE);
}

enum prefix_result prefix_parse(const char *text, struct sheaf_address *address, unsigned *length)
{
    char head[TEXT_LINE_MAX + 1] = "";
    const size_t slash = strcspn(text, "/");
    if (slash < sizeof head)
        memcpy(head, text, slash);
    if (sheaf_address_parse(text_word(head).text, address) < 0)
        return PREFIX_BAD_ADDRESS;
    uint64_t bits = sheaf_address_is_ipv4(address) ? 32 : 128;
    if (text[slash] &&
        !quantity_parse(text_word(text + slash + 1).text, NUMBER_WHOLE, 0, bits, &bits))
        return PREFIX_BAD_LENGTH;
    *length = (unsigned)bits;
    return text[slash] ? PREFIX_VALID : PREFIX_NO_LENGTH;
}

const char *mac_parse(const char *text, struct mac_address *mac)
{
    for (size_t i = 0; i < MAC_SIZE; i++, text += 3) {
        const bool is_last = i == MAC_SIZE - 1;
        if (strspn(text, "0123456789abcdefABCDEF") != 2 ||
            (is_last ? text[2] != '\0' : text[2] != ':' && text[2] != '-'))
            return "a MAC address is six pairs of hexadecimal digits";
        mac->bytes[i] = (uint8_t)strtoul(text, NULL, 16);
    }
    const bool is_one_host = !mac_is_zero(mac) && !mac_is_group(mac);
    return is_one_host ? NULL : "a link's MAC address must be neither zero nor multicast";
}
