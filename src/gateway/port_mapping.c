#include "gateway/port_mapping.h"

#include <sheaf/host.h>

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "config/number.h"
#include "config/text.h"

#define TEXT_SIZE 128

/* Ends `text` at its last `separator` and returns what followed, or NULL if there is none. */
static char *cut_last(char *text, char separator)
{
    char *found = strrchr(text, separator);
    if (!found)
        return NULL;
    *found = '\0';
    return text_trim(found + 1);
}

uint16_t mapping_read_range(const char *text, uint16_t *first)
{
    uint16_t last;
    return port_range_parse(text, first, &last) ? (uint16_t)(last - *first + 1) : 0;
}

bool mapping_set_address(struct port_mapping *mapping, const char *text)
{
    char bare[SHEAF_ADDRESS_TEXT_SIZE];
    const size_t length = strlen(text);
    mapping->on_loopback = !length || !strcasecmp(text, "localhost");
    if (mapping->on_loopback)
        return true;
    if (text[0] == '[' && text[length - 1] == ']' && length - 2 < sizeof bare) {
        (void)snprintf(bare, sizeof bare, "%.*s", (int)(length - 2), text + 1);
        text = bare;
    }
    return sheaf_address_parse(text, &mapping->address) == 0;
}

bool mapping_set_protocol(struct port_mapping *mapping, const char *text)
{
    mapping->udp = !strcasecmp(text, "udp");
    return mapping->udp || !strcasecmp(text, "tcp");
}

bool mapping_set_guest(struct port_mapping *mapping, const struct network *network,
                       const char *text)
{
    struct sheaf_address address;
    int number = 0;
    if (*text)
        number =
            sheaf_address_parse(text, &address) ? -1 : network_find_named_guest(network, &address);
    mapping->guest_number = (uint8_t)MAX(number, 0);
    return number >= 0;
}

static const char no_guest[] = "no guest has that address";

/* Returns what is wrong, or NULL. */
static const char *read_mapping(char *text, const struct network *network,
                                struct port_mapping *mapping)
{
    const char *protocol = cut_last(text, '/');
    if (protocol && !mapping_set_protocol(mapping, protocol))
        return "the protocol is unknown; end it with /tcp or /udp";
    char *guest_ports = cut_last(text, ':');
    if (!guest_ports)
        return "it needs two ports, the host's and the guest's; write [ADDR:]HOSTPORT:PORT[/udp], "
               "like 8080:80";
    char *host_ports = cut_last(text, ':');
    if (host_ports && strpbrk(host_ports, ".]")) {
        if (!mapping_set_guest(mapping, network, host_ports))
            return no_guest;
        host_ports = cut_last(text, ':');
    }
    const char *address = host_ports ? text_trim(text) : "";
    if (strchr(address, ':') && address[0] != '[')
        return "an IPv6 address needs brackets; write it like [::1]:8080:80";
    if (!mapping_set_address(mapping, address))
        return "its address is not numeric; give one like 0.0.0.0 or [::], or none for loopback";
    mapping->count = mapping_read_range(host_ports ? host_ports : text, &mapping->host_port);
    const uint16_t guest_count = mapping_read_range(guest_ports, &mapping->guest_port);
    if (!mapping->count || !guest_count)
        return "a port is wrong; give 1 to 65535, or an ascending range like 8000-8009";
    if (guest_count != mapping->count)
        return "its ranges differ in length; write both in full, like 8000-8009:80-89";
    return NULL;
}

int mapping_parse(const char *text, const struct network *network, struct port_mapping *mapping,
                  struct sheaf_error *error)
{
    char copy[TEXT_SIZE];
    *mapping = (struct port_mapping){0};
    const char *fault = snprintf(copy, sizeof copy, "%s", text) < (int)sizeof copy
                            ? read_mapping(copy, network, mapping)
                            : "it is too long; give one [ADDR:]HOSTPORT:PORT[/udp] to each -p";
    char first[SHEAF_ADDRESS_TEXT_SIZE];
    if (fault == no_guest)
        return error_set(
            error, -EINVAL,
            "cannot publish '%.64s': %s; name one by its IPv4 address, like 8080:%s:80", text,
            fault, network_name_guest(network, 0, first));
    return fault ? error_set(error, -EINVAL, "cannot publish '%.64s': %s", text, fault) : 0;
}
