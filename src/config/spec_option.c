#include "config/spec_option.h"

#include <sheaf/host.h>

#include <limits.h>
#include <strings.h>

#include "config/address.h"
#include "config/address_text.h"
#include "config/number.h"

#define DELAY_MAX (60 * SECOND)
#define RATE_MIN 1000
#define RATE_MAX UINT64_C(1000000000000)
#define QUEUE_MIN 1500 /* less is surely a count of packets */
#define QUEUE_MAX (1024 * MIB)

_Static_assert(IMPAIR_CERTAIN == 1000000, "NUMBER_PERCENT gives parts per million");

/* ---- Addresses ---- */

static const char *check_host(enum prefix_result result, const struct sheaf_address *address)
{
    if (result == PREFIX_BAD_ADDRESS)
        return "that is not a numeric IPv4 or IPv6 address";
    const struct ip_address ip = address_to_ip(address);
    return ip_is_unspecified(&ip) || ip_is_multicast(&ip) ? "that is not the address of one host"
                                                          : NULL;
}

static const char *read_address(const char *value, struct spec *spec)
{
    struct sheaf_address address;
    unsigned length;
    const enum prefix_result result = prefix_parse(value, &address, &length);
    const char *wrong = check_host(result, &address);
    if (wrong)
        return wrong;
    if (result == PREFIX_NO_LENGTH)
        return "the address lacks its prefix length";
    if (result == PREFIX_BAD_LENGTH)
        return "a prefix length is 0 to 32 for IPv4, and 0 to 128 for IPv6";
    for (size_t i = 0; i < spec->address_count; i++) {
        if (!memcmp(&spec->addresses[i].address, &address, sizeof address))
            return "each address may be given once";
    }
    if (spec->address_count == SPEC_ADDRESSES_MAX)
        return "a link takes at most " TEXT_OF(SPEC_ADDRESSES_MAX) " addresses";
    spec->addresses[spec->address_count++] = (struct spec_address){address, length};
    return NULL;
}

static const char *read_gateway(const char *value, struct spec *spec)
{
    struct sheaf_address gateway;
    unsigned length;
    if (strchr(value, '/'))
        return "a gateway has no prefix length";
    const char *wrong = check_host(prefix_parse(value, &gateway, &length), &gateway);
    if (wrong)
        return wrong;
    for (size_t i = 0; i < spec->gateway_count; i++) {
        if (sheaf_address_is_ipv4(&spec->gateways[i]) == sheaf_address_is_ipv4(&gateway))
            return "a link takes one gateway for IPv4 and one for IPv6";
    }
    spec->gateways[spec->gateway_count++] = gateway;
    return NULL;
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

/* ---- The device ---- */

static const char *read_mtu(const char *value, struct spec *spec)
{
    uint64_t mtu;
    if (!quantity_parse(value, NUMBER_WHOLE, LINK_MTU_MIN, LINK_MTU_MAX, &mtu))
        return "an MTU is " TEXT_OF(LINK_MTU_MIN) " to " TEXT_OF(LINK_MTU_MAX) " bytes";
    spec->settings.mtu = (uint32_t)mtu;
    return NULL;
}

static const char *read_listen(const char *value, struct spec *spec)
{
    (void)value;
    spec->listen = spec->kind == SPEC_RING;
    return NULL;
}

static const char *read_descriptor(const char *value, struct spec *spec)
{
    uint64_t fd;
    if (!quantity_parse(value, NUMBER_WHOLE, 0, INT_MAX, &fd))
        return "that is not the number of a descriptor";
    spec->handed_over = true;
    spec->handover.fd = (int)fd;
    return NULL;
}

static const char *read_queue_length(const char *value, struct spec *spec)
{
    uint64_t frames;
    if (!quantity_parse(value, NUMBER_WHOLE, 1, INT_MAX, &frames))
        return "a queue length is 1 or more frames, as `ip link` shows it";
    spec->handover.queue_length = (uint32_t)frames;
    return NULL;
}

static const char *read_capture(const char *value, struct spec *spec)
{
    if (!strcmp(value, "-"))
        return "a capture goes to a file or a FIFO, not to standard output";
    if (!strncmp(value, "~/", 2))
        return "the shell expands no ~ inside a spec, so use $HOME";
    memcpy(spec->capture, value, strlen(value) + 1);
    return NULL;
}

/* ---- Impairment ---- */

static const char *read_delay(const char *value, struct spec *spec)
{
    if (!quantity_parse(value, NUMBER_DURATION, 0, DELAY_MAX, &spec->impairment.delay))
        return "a delay is at most 60s and needs a unit (ns, us, ms or s)";
    return NULL;
}

static const char *read_rate(const char *value, struct spec *spec)
{
    if (!quantity_parse(value, NUMBER_RATE, RATE_MIN, RATE_MAX, &spec->impairment.rate))
        return "a rate is 1K to 1000G bits a second, with no suffix but K, M, G, Kbit, Mbit or "
               "Gbit";
    return NULL;
}

static const char *read_queue(const char *value, struct spec *spec)
{
    uint64_t bytes;
    if (!quantity_parse(value, NUMBER_BYTES, QUEUE_MIN, QUEUE_MAX, &bytes))
        return "a queue is " TEXT_OF(QUEUE_MIN) " to 1G bytes, where K, M and G count by 1024";
    spec->impairment.queue = (size_t)bytes;
    return NULL;
}

static const char *read_probability(const char *value, uint32_t *probability)
{
    uint64_t parts;
    if (!quantity_parse(value, NUMBER_PERCENT, 0, IMPAIR_CERTAIN, &parts))
        return "a probability is 0, or 0.0001% to 100% with the percent sign";
    *probability = (uint32_t)parts;
    return NULL;
}

static const char *read_loss(const char *value, struct spec *spec)
{
    return read_probability(value, &spec->impairment.loss);
}

static const char *read_reorder(const char *value, struct spec *spec)
{
    return read_probability(value, &spec->impairment.reorder);
}

static const char *read_seed(const char *value, struct spec *spec)
{
    if (!quantity_parse(value, NUMBER_WHOLE, 0, UINT64_MAX, &spec->impairment.seed))
        return "a seed is a whole number of up to 64 bits";
    return NULL;
}

#define FLAG(member) offsetof(struct spec, member)
#define RING (1U << SPEC_RING)
#define DEVICE (1U << SPEC_TAP | 1U << SPEC_TUN)
#define MACHINE (1U << SPEC_VHOST | 1U << SPEC_STREAM)
#define XEN (1U << SPEC_XEN_BACK | 1U << SPEC_XEN_FRONT)
#define ETHERNET (RING | MACHINE | XEN | 1U << SPEC_TAP)
#define OUTWARD (ETHERNET | DEVICE)
#define ALL (OUTWARD | 1U << SPEC_LOOP)

const struct spec_option spec_options[OPTION_COUNT] = {
    [OPTION_ADDR] = {"addr", read_address, "192.0.2.2/24", ALL, .repeatable = true},
    [OPTION_GW] = {"gw", read_gateway, "192.0.2.1", OUTWARD, .repeatable = true},
    [OPTION_MAC] = {"mac", read_mac, "02:00:00:00:00:01", .kinds = ETHERNET},
    [OPTION_MTU] = {"mtu", read_mtu, "9000", .kinds = ALL},
    [OPTION_SG] = {"sg", NULL, "off", ALL, .flag = FLAG(settings.scatter_gather)},
    [OPTION_TSO] = {"tso", NULL, "off", ALL, .flag = FLAG(settings.segmentation)},
    [OPTION_CSUM] = {"csum", NULL, "off", ALL, .flag = FLAG(settings.checksum)},
    [OPTION_PCAP] = {"pcap", read_capture, "link.pcap", .kinds = ALL},
    [OPTION_DELAY] = {"delay", read_delay, "11ms", .kinds = ALL},
    [OPTION_RATE] = {"rate", read_rate, "100M", .kinds = ALL},
    [OPTION_QUEUE] = {"queue", read_queue, "256K", .kinds = ALL},
    [OPTION_LOSS] = {"loss", read_loss, "1%", .kinds = ALL},
    [OPTION_REORDER] = {"reorder", read_reorder, "1%", .kinds = ALL},
    [OPTION_SEED] = {"seed", read_seed, "7", .kinds = ALL},
    [OPTION_FD] = {"fd", read_descriptor, "3", .kinds = DEVICE},
    [OPTION_TXQUEUELEN] = {"txqueuelen", read_queue_length, "1000", .kinds = DEVICE},
    [OPTION_LISTEN] = {"listen", read_listen, NULL, .kinds = RING | MACHINE},
    [OPTION_CONNECT] = {"connect", NULL, NULL, MACHINE, .flag = FLAG(connect)},
    [OPTION_RX_COPY] = {"rx-copy", NULL, NULL, RING, .flag = FLAG(receive_copy)},
    [OPTION_STANDARD] = {"standard", NULL, NULL, RING, .flag = FLAG(standard)},
    [OPTION_GUEST_MAC] = {"guest-mac", read_guest_mac, "00:16:3e:00:00:01",
                          .kinds = 1U << SPEC_XEN_BACK},
};

const char *spec_option_read(const struct spec_option *option, const char *value, struct spec *spec)
{
    if (option->read)
        return option->read(value, spec);
    bool *flag = (bool *)((char *)spec + option->flag);
    *flag = !value || !strcasecmp(value, "on");
    return *flag || !strcasecmp(value, "off") ? NULL : "it is either on or off";
}
