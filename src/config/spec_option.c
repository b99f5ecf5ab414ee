/* The options of a link spec, one at a time. */
#include "config/spec_option.h"

#include <sheaf/host.h>

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>

#include "config/address.h"
#include "config/number.h"
#include "wire/ethernet.h"

#define KILO UINT64_C(1000)
#define MEGA (1000 * KILO)
#define GIGA (1000 * MEGA)

#define DELAY_MAX (60 * SECOND)
#define RATE_MIN KILO
#define RATE_MAX (1000 * GIGA)
#define QUEUE_MIN 1500 /* less is surely a count of packets */
#define QUEUE_MAX (1024 * MIB)

static const struct unit no_units[] = {{"", 1}, {NULL, 0}};
static const struct unit time_units[] = {
    {"ns", 1},           {"us", MICROSECOND}, {"\xc2\xb5s", MICROSECOND},
    {"ms", MILLISECOND}, {"s", SECOND},       {NULL, 0},
};
/* "Mb", "MB/s" and "Mbps" are missing on purpose: some mean bits by them, and tc means bytes. */
static const struct unit rate_units[] = {
    {"", 1},          {"bit", 1},       {"bit/s", 1},   {"k", KILO},      {"kbit", KILO},
    {"kbit/s", KILO}, {"m", MEGA},      {"mbit", MEGA}, {"mbit/s", MEGA}, {"g", GIGA},
    {"gbit", GIGA},   {"gbit/s", GIGA}, {NULL, 0},
};
static const struct unit size_units[] = {
    {"", 1},           {"b", 1},           {"k", KIB},          {"kb", KIB},
    {"kib", KIB},      {"m", MIB},         {"mb", MIB},         {"mib", MIB},
    {"g", 1024 * MIB}, {"gb", 1024 * MIB}, {"gib", 1024 * MIB}, {NULL, 0},
};
static const struct unit chance_units[] = {{"%", IMPAIR_CERTAIN / 100}, {NULL, 0}};

/* ---- Addresses ---- */

/* Reads the first `length` characters as an address that one host can have. */
static const char *read_host(const char *text, size_t length, struct sheaf_address *address)
{
    char copy[SHEAF_ADDRESS_TEXT_SIZE] = {0};
    while (length && isblank((unsigned char)text[length - 1]))
        length--;
    if (length < sizeof copy)
        memcpy(copy, text, length);
    if (sheaf_address_parse(copy, address) < 0)
        return "that is not a numeric IPv4 or IPv6 address";
    const struct ip_address ip = address_to_ip(address);
    if (ip_is_unspecified(&ip) || ip_is_multicast(&ip))
        return "that is not the address of one host";
    return NULL;
}

static const char *read_address(const char *value, struct spec *spec)
{
    struct sheaf_address address;
    const size_t length = strcspn(value, "/");
    const char *wrong = read_host(value, length, &address);
    if (wrong)
        return wrong;
    if (!value[length])
        return "the address lacks its prefix length";
    const char *prefix = value + length + 1;
    uint64_t bits;
    if (!quantity_parse(prefix + strspn(prefix, " \t"), no_units, &bits) ||
        bits > (sheaf_address_is_ipv4(&address) ? 32U : 128U))
        return "a prefix length is 0 to 32 for IPv4, and 0 to 128 for IPv6";
    for (size_t i = 0; i < spec->address_count; i++) {
        if (!memcmp(&spec->addresses[i].address, &address, sizeof address))
            return "each address may be given once";
    }
    if (spec->address_count == SPEC_ADDRESSES_MAX)
        return "a link takes at most " TEXT_OF(SPEC_ADDRESSES_MAX) " addresses";
    spec->addresses[spec->address_count++] = (struct spec_address){address, (unsigned)bits};
    return NULL;
}

static const char *read_gateway(const char *value, struct spec *spec)
{
    struct sheaf_address gateway;
    if (strchr(value, '/'))
        return "a gateway has no prefix length";
    const char *wrong = read_host(value, strlen(value), &gateway);
    if (wrong)
        return wrong;
    for (size_t i = 0; i < spec->gateway_count; i++) {
        if (sheaf_address_is_ipv4(&spec->gateways[i]) == sheaf_address_is_ipv4(&gateway))
            return "a link takes one gateway for IPv4 and one for IPv6";
    }
    spec->gateways[spec->gateway_count++] = gateway;
    return NULL;
}

const char *mac_parse(const char *value, struct mac_address *mac)
{
    for (size_t i = 0; i < MAC_SIZE; i++, value += 3) {
        const bool is_last = i == MAC_SIZE - 1;
        if (strspn(value, "0123456789abcdefABCDEF") != 2 ||
            (is_last ? value[2] != '\0' : value[2] != ':' && value[2] != '-'))
            return "a MAC address is six pairs of hexadecimal digits";
        mac->bytes[i] = (uint8_t)strtoul(value, NULL, 16);
    }
    const bool is_one_host = !mac_is_zero(mac) && !mac_is_group(mac);
    return is_one_host ? NULL : "a link's MAC address is neither zero nor multicast";
}

static const char *read_mac(const char *value, struct spec *spec)
{
    return mac_parse(value, &spec->settings.mac);
}

static const char *read_guest_mac(const char *value, struct spec *spec)
{
    spec->has_guest_mac = true;
    return mac_parse(value, &spec->guest_mac);
}

/* ---- Abilities ---- */

static const char *read_mtu(const char *value, struct spec *spec)
{
    uint64_t mtu;
    if (!quantity_parse(value, no_units, &mtu) || mtu < LINK_MTU_MIN || mtu > LINK_MTU_MAX)
        return "an MTU is " TEXT_OF(LINK_MTU_MIN) " to " TEXT_OF(LINK_MTU_MAX) " bytes";
    spec->settings.mtu = (uint32_t)mtu;
    return NULL;
}

static const char *read_switch(const char *value, bool *on)
{
    *on = !strcasecmp(value, "on");
    return *on || !strcasecmp(value, "off") ? NULL : "it is either on or off";
}

static const char *read_scatter_gather(const char *value, struct spec *spec)
{
    return read_switch(value, &spec->settings.scatter_gather);
}

static const char *read_segmentation(const char *value, struct spec *spec)
{
    return read_switch(value, &spec->settings.segmentation);
}

static const char *read_checksum(const char *value, struct spec *spec)
{
    return read_switch(value, &spec->settings.checksum);
}

static const char *read_listen(const char *value, struct spec *spec)
{
    (void)value;
    spec->listen = spec->kind == SPEC_RING;
    return NULL;
}

static const char *read_connect(const char *value, struct spec *spec)
{
    (void)value;
    spec->connect = true;
    return NULL;
}

static const char *read_receive_copy(const char *value, struct spec *spec)
{
    (void)value;
    spec->receive_copy = true;
    return NULL;
}

static const char *read_descriptor(const char *value, struct spec *spec)
{
    uint64_t fd;
    if (!quantity_parse(value, no_units, &fd) || fd > INT_MAX)
        return "that is not the number of a descriptor";
    spec->handed_over = true;
    spec->handover.fd = (int)fd;
    return NULL;
}

static const char *read_queue_length(const char *value, struct spec *spec)
{
    uint64_t frames;
    if (!quantity_parse(value, no_units, &frames) || !frames || frames > INT_MAX)
        return "a queue length is 1 or more frames, as `ip link` shows it";
    spec->handover.queue_length = (uint32_t)frames;
    return NULL;
}

static const char *read_capture(const char *value, struct spec *spec)
{
    if (!strcmp(value, "-"))
        return "a capture goes to a file or a FIFO, not to standard output";
    if (!strncmp(value, "~/", 2))
        return "the shell expands no ~ inside a spec, but it does $HOME";
    memcpy(spec->capture, value, strlen(value) + 1);
    return NULL;
}

/* ---- Impairment ---- */

static const char *read_delay(const char *value, struct spec *spec)
{
    uint64_t *delay = &spec->impairment.delay;
    if (!quantity_parse(value, time_units, delay) || *delay > DELAY_MAX)
        return "a delay is at most 60s and needs a unit (ns, us, ms or s)";
    return NULL;
}

static const char *read_rate(const char *value, struct spec *spec)
{
    uint64_t *rate = &spec->impairment.rate;
    if (!quantity_parse(value, rate_units, rate) || *rate < RATE_MIN || *rate > RATE_MAX)
        return "a rate is 1K to 1000G bits a second, with no suffix but K, M, G, Kbit, Mbit or "
               "Gbit";
    return NULL;
}

static const char *read_queue(const char *value, struct spec *spec)
{
    uint64_t bytes;
    if (!quantity_parse(value, size_units, &bytes) || bytes < QUEUE_MIN || bytes > QUEUE_MAX)
        return "a queue is " TEXT_OF(QUEUE_MIN) " to 1G bytes, where K, M and G count by 1024";
    spec->impairment.queue = (size_t)bytes;
    return NULL;
}

static const char *read_chance(const char *value, uint32_t *chance)
{
    uint64_t parts;
    if (!quantity_parse(value, chance_units, &parts) || parts > IMPAIR_CERTAIN)
        return "a chance is 0, or 0.0001% to 100% with the percent sign";
    *chance = (uint32_t)parts;
    return NULL;
}

static const char *read_loss(const char *value, struct spec *spec)
{
    return read_chance(value, &spec->impairment.loss);
}

static const char *read_reorder(const char *value, struct spec *spec)
{
    return read_chance(value, &spec->impairment.reorder);
}

static const char *read_seed(const char *value, struct spec *spec)
{
    if (!quantity_parse(value, no_units, &spec->impairment.seed))
        return "a seed is a whole number of up to 64 bits";
    return NULL;
}

static const char *read_standard(const char *value, struct spec *spec)
{
    (void)value;
    spec->standard = true;
    return NULL;
}

#define RING (1U << SPEC_RING)
#define DEVICE (1U << SPEC_TAP | 1U << SPEC_TUN)
#define MACHINE (1U << SPEC_VHOST | 1U << SPEC_STREAM)
#define XEN (1U << SPEC_XEN_BACK | 1U << SPEC_XEN_FRONT)
#define ETHERNET (RING | MACHINE | XEN | 1U << SPEC_TAP)
#define OUTWARD (ETHERNET | DEVICE)
#define ALL (OUTWARD | 1U << SPEC_LOOP)

const struct spec_option spec_options[OPTION_COUNT] = {
    [OPTION_ADDR] = {"addr", read_address, "192.0.2.2/24", ALL, true},
    [OPTION_GW] = {"gw", read_gateway, "192.0.2.1", OUTWARD, true},
    [OPTION_MAC] = {"mac", read_mac, "02:00:00:00:00:01", ETHERNET, false},
    [OPTION_MTU] = {"mtu", read_mtu, "9000", ALL, false},
    [OPTION_SG] = {"sg", read_scatter_gather, "off", ALL, false},
    [OPTION_TSO] = {"tso", read_segmentation, "off", ALL, false},
    [OPTION_CSUM] = {"csum", read_checksum, "off", ALL, false},
    [OPTION_PCAP] = {"pcap", read_capture, "link.pcap", ALL, false},
    [OPTION_DELAY] = {"delay", read_delay, "11ms", ALL, false},
    [OPTION_RATE] = {"rate", read_rate, "100M", ALL, false},
    [OPTION_QUEUE] = {"queue", read_queue, "256K", ALL, false},
    [OPTION_LOSS] = {"loss", read_loss, "1%", ALL, false},
    [OPTION_REORDER] = {"reorder", read_reorder, "1%", ALL, false},
    [OPTION_SEED] = {"seed", read_seed, "7", ALL, false},
    [OPTION_FD] = {"fd", read_descriptor, "3", DEVICE, false},
    [OPTION_TXQUEUELEN] = {"txqueuelen", read_queue_length, "1000", DEVICE, false},
    [OPTION_LISTEN] = {"listen", read_listen, NULL, RING | MACHINE, false},
    [OPTION_CONNECT] = {"connect", read_connect, NULL, MACHINE, false},
    [OPTION_RX_COPY] = {"rx-copy", read_receive_copy, NULL, RING, false},
    [OPTION_STANDARD] = {"standard", read_standard, NULL, RING, false},
    [OPTION_GUEST_MAC] = {"guest-mac", read_guest_mac, "00:16:3e:00:00:01", 1U << SPEC_XEN_BACK,
                          false},
};
