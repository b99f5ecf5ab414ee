#include "config/spec.h"

#include <errno.h>
#include <limits.h>
#include <net/if.h>
#include <stdio.h>
#include <strings.h>

#include "config/address_text.h"
#include "config/number.h"
#include "config/text.h"
#include "wire/ip.h"

#define XEN_NUMBER_MAX 32751 /* of a domain; Xen reserves those above */

/* What the user typed is quoted only this far, so that the cure always fits the line. */
#define QUOTED "%.60s"

_Static_assert(IMPAIR_CERTAIN == 1000000, "NUMBER_PERCENT gives parts per million");

static const struct kind {
    const char *name;
    const char *noun; /* what follows the colon; NULL if nothing does */
    const char *example;
    size_t name_max;
} kinds[] = {
    [SPEC_RING] = {"ring", "socket path", "/tmp/sheaf.sock", SPEC_NAME_MAX},
    [SPEC_TAP] = {"tap", "device name", "tap0", IF_NAMESIZE - 1},
    [SPEC_TUN] = {"tun", "device name", "tun0", IF_NAMESIZE - 1},
    [SPEC_LOOP] = {"loop", NULL, NULL, 0},
    [SPEC_VHOST] = {"vhost", "socket path", "/tmp/vm.sock", SPEC_NAME_MAX},
    [SPEC_STREAM] = {"stream", "socket path", "/tmp/vm.sock", SPEC_NAME_MAX},
    [SPEC_XEN_BACK] = {"xen-back", "domain number", "1", SPEC_NAME_MAX},
    [SPEC_XEN_FRONT] = {"xen-front", "device number", "0", SPEC_NAME_MAX},
};

/* ---- Options. A reader stores the value and returns NULL, or returns what is wrong. ---- */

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

static const char *read_capture(const char *value, struct spec *spec)
{
    if (!strcmp(value, "-"))
        return "a capture goes to a file or a FIFO, not to standard output";
    if (!strncmp(value, "~/", 2))
        return "the shell expands no ~ inside a spec, so use $HOME";
    memcpy(spec->capture, value, strlen(value) + 1);
    return NULL;
}

/* A row for a number: where it goes, its kind and range, and the message for a wrong one. */
#define NUMBER(member, ...) \
    offsetof(struct spec, member), sizeof((struct spec *)0)->member, .rule = {NULL, __VA_ARGS__}
#define FLAG(member) .offset = offsetof(struct spec, member)
#define PROBABILITY "a probability is 0, or 0.0001% to 100% with the percent sign"

#define RING (1U << SPEC_RING)
#define DEVICE (1U << SPEC_TAP | 1U << SPEC_TUN)
#define MACHINE (1U << SPEC_VHOST | 1U << SPEC_STREAM)
#define XEN (1U << SPEC_XEN_BACK | 1U << SPEC_XEN_FRONT)
#define ETHERNET (RING | MACHINE | XEN | 1U << SPEC_TAP)
#define OUTWARD (ETHERNET | DEVICE)
#define ALL (OUTWARD | 1U << SPEC_LOOP)

/* clang-format off */
static const struct spec_option {
    const char *name;
    const char *example; /* of a value; NULL if the option takes none */
    unsigned kinds;      /* a bit for each enum spec_kind that has it */
    size_t offset;       /* in struct spec, of a number or a bool */
    size_t size;         /* of a number */
    struct number_rule rule;
    const char *(*read)(const char *value, struct spec *spec); /* for any other value */
} options[] = {
    {"addr", "192.0.2.2/24", ALL, .read = read_address},
    {"gw", "192.0.2.1", OUTWARD, .read = read_gateway},
    {"mac", "02:00:00:00:00:01", ETHERNET, .read = read_mac},
    {"mtu", "9000", ALL, NUMBER(settings.mtu, NUMBER_WHOLE, LINK_MTU_MIN, LINK_MTU_MAX,
        "an MTU is " TEXT_OF(LINK_MTU_MIN) " to " TEXT_OF(LINK_MTU_MAX) " bytes")},
    {"sg", "off", ALL, FLAG(settings.scatter_gather)},
    {"tso", "off", ALL, FLAG(settings.segmentation)},
    {"csum", "off", ALL, FLAG(settings.checksum)},
    {"pcap", "link.pcap", ALL, .read = read_capture},
    {"delay", "11ms", ALL, NUMBER(impairment.delay, NUMBER_DURATION, 0, 60 * SECOND,
        "a delay is at most 60s and needs a unit (ns, us, ms or s)")},
    {"rate", "100M", ALL, NUMBER(impairment.rate, NUMBER_RATE, 1000, UINT64_C(1000000000000),
        "a rate is 1K to 1000G bits a second, with no suffix but K, M, G, Kbit, Mbit or Gbit")},
    /* A queue of less than 1500 is surely a count of packets. */
    {"queue", "256K", ALL, NUMBER(impairment.queue, NUMBER_BYTES, 1500, 1024 * MIB,
        "a queue is 1500 to 1G bytes, where K, M and G count by 1024")},
    {"loss", "1%", ALL, NUMBER(impairment.loss, NUMBER_PERCENT, 0, IMPAIR_CERTAIN, PROBABILITY)},
    {"reorder", "1%", ALL,
        NUMBER(impairment.reorder, NUMBER_PERCENT, 0, IMPAIR_CERTAIN, PROBABILITY)},
    {"seed", "7", ALL, NUMBER(impairment.seed, NUMBER_WHOLE, 0, UINT64_MAX,
        "a seed is a whole number of up to 64 bits")},
    {"fd", "3", DEVICE, NUMBER(handover.fd, NUMBER_WHOLE, 0, INT_MAX,
        "that is not the number of a descriptor")},
    {"txqueuelen", "1000", DEVICE, NUMBER(handover.queue_length, NUMBER_WHOLE, 1, INT_MAX,
        "a queue length is 1 or more frames, as `ip link` shows it")},
    {"listen", NULL, RING | MACHINE, FLAG(listen)},
    {"connect", NULL, MACHINE, FLAG(connect)},
    {"rx-copy", NULL, RING, FLAG(receive_copy)},
    {"standard", NULL, RING, FLAG(standard)},
    {"guest-mac", "00:16:3e:00:00:01", 1U << SPEC_XEN_BACK, .read = read_guest_mac},
};
/* clang-format on */

static const char *read_value(const struct spec_option *option, const char *value,
                              struct spec *spec)
{
    const struct number_rule *rule = &option->rule;
    void *member = (char *)spec + option->offset;
    uint64_t number;
    if (option->read)
        return option->read(value, spec);
    if (!option->size) {
        const bool is_on = !value || !strcasecmp(value, "on");
        memcpy(member, &is_on, sizeof is_on);
        return is_on || !strcasecmp(value, "off") ? NULL : "it is either on or off";
    }
    if (!quantity_parse(value, rule->kind, rule->least, rule->most, &number))
        return rule->wanted;
    const uint32_t narrow = (uint32_t)number;
    memcpy(member, option->size == sizeof narrow ? (const void *)&narrow : &number, option->size);
    return NULL;
}

/* The length of the table if there is no such option. */
static size_t find_option(const char *name)
{
    size_t id = 0;
    while (id < ARRAY_LENGTH(options) && strcasecmp(name, options[id].name))
        id++;
    return id;
}

/* ---- The whole spec ---- */

struct parser {
    struct spec *spec;
    struct sheaf_error *error;
    bool given[ARRAY_LENGTH(options)];
};

/* Cuts off and trims what precedes `separator`. `*rest` becomes NULL if there was none. */
static char *cut(char **rest, const char *separator)
{
    return text_trim(strsep(rest, separator));
}

static int parse_head(struct parser *parser, char *head)
{
    const char *word = cut(&head, ":");
    const char *name = head ? text_trim(head) : "";
    size_t index = 0;
    while (index < ARRAY_LENGTH(kinds) && strcasecmp(word, kinds[index].name))
        index++;
    if (index == ARRAY_LENGTH(kinds))
        return error_set(parser->error, -EINVAL,
                         "unknown link kind '" QUOTED "'; "
                         "start the spec with ring:PATH, tap:NAME, tun:NAME, "
                         "vhost:PATH, stream:PATH, xen-back:DOMID, xen-front:INDEX or loop",
                         word);

    const struct kind *kind = &kinds[index];
    const size_t length = strlen(name);
    if (length && !kind->noun)
        return error_set(parser->error, -EINVAL,
                         "a %s link has no name; write just %s, and a comma before each option",
                         kind->name, kind->name);
    if (!length && kind->noun)
        return error_set(parser->error, -EINVAL, "a %s link needs a %s; write it like %s:%s",
                         kind->name, kind->noun, kind->name, kind->example);
    if (length > kind->name_max)
        return error_set(parser->error, -EINVAL,
                         "the %s '" QUOTED "' has %zu bytes; shorten it to %zu, and put a comma "
                         "before each option",
                         kind->noun, name, length, kind->name_max);
    parser->spec->kind = (enum spec_kind)index;
    memcpy(parser->spec->name, name, length + 1);
    uint64_t number = 0;
    if (spec_is_xen(parser->spec) && !number_parse(name, 0, XEN_NUMBER_MAX, &number))
        return error_set(parser->error, -EINVAL, "'" QUOTED "' is not a %s; write it like %s:%s",
                         name, kind->noun, kind->name,
                         index == SPEC_XEN_BACK ? "$(xl domid NAME)" : kind->example);
    parser->spec->number = (uint32_t)number;
    return 0;
}

static int refuse_option(const struct parser *parser, const char *name)
{
    const enum spec_kind kind = parser->spec->kind;
    char known[160] = "";
    for (size_t i = 0; i < ARRAY_LENGTH(options); i++) {
        const size_t length = strlen(known);
        if (options[i].kinds & 1U << kind)
            snprintf(known + length, sizeof known - length, "%s%s", length ? ", " : "",
                     options[i].name);
    }
    return error_set(parser->error, -EINVAL, "a %s link has no option '" QUOTED "'; choose from %s",
                     kinds[kind].name, name, known);
}

static int parse_option(struct parser *parser, char *text)
{
    struct sheaf_error *error = parser->error;
    const char *name = cut(&text, "=");
    const char *value = text ? text_trim(text) : NULL;
    const size_t id = find_option(name);
    if (id == ARRAY_LENGTH(options) || !(options[id].kinds & 1U << parser->spec->kind))
        return refuse_option(parser, name);

    const struct spec_option *option = &options[id];
    if (parser->given[id] && option->read != read_address && option->read != read_gateway)
        return error_set(error, -EINVAL, "link option %s is given twice; keep one", option->name);
    parser->given[id] = true;
    if (value && !option->example)
        return error_set(error, -EINVAL, "link option %s takes no value; write just %s",
                         option->name, option->name);
    if (option->example && (!value || !*value))
        return error_set(error, -EINVAL, "link option %s needs a value; write it like %s=%s",
                         option->name, option->name, option->example);
    const char *wrong = read_value(option, value, parser->spec);
    if (wrong)
        return error_set(error, -EINVAL, "link option %s=" QUOTED ": %s; write it like %s=%s",
                         option->name, value, wrong, option->name, option->example);
    return 0;
}

static bool uses_ipv6(const struct spec *spec)
{
    bool found = false;
    for (size_t i = 0; i < spec->address_count; i++)
        found |= !sheaf_address_is_ipv4(&spec->addresses[i].address);
    return found;
}

/* Options that are each right, but that would silently undo one another. */
static const char *find_conflict(const struct parser *parser)
{
    const struct spec *spec = parser->spec;
    const struct link_settings *settings = &spec->settings;
    if (parser->given[find_option("tso")] && settings->segmentation &&
        !(settings->scatter_gather && settings->checksum))
        return "link option tso=on needs sg and csum; leave those on, or drop tso=on";
    if (spec->listen && spec->connect)
        return "link options listen and connect exclude each other; keep one";
    if (spec->impairment.queue && !spec->impairment.rate)
        return "link option queue needs a rate limit; add one like rate=100M";
    if (spec->handed_over && !settings->mtu)
        return "link option fd needs the device's MTU beside it; add one like mtu=1500";
    if (spec->handover.queue_length && !spec->handed_over)
        return "link option txqueuelen describes the device behind fd=; add that, or drop it";
    if (settings->mtu && settings->mtu < IPV6_MTU_MIN && uses_ipv6(spec))
        return "IPv6 needs an MTU of 1280 or more; raise mtu, or drop the IPv6 address";
    return NULL;
}

int spec_parse(const char *text, struct spec *spec, struct sheaf_error *error)
{
    char copy[SPEC_LENGTH_MAX + 1];
    const size_t length = strnlen(text, sizeof copy);
    if (length > SPEC_LENGTH_MAX)
        return error_set(error, -EINVAL, "the link spec is too long; shorten it to %d bytes",
                         SPEC_LENGTH_MAX);
    memcpy(copy, text, length + 1);

    *spec = (struct spec){
        .settings = {.scatter_gather = true, .segmentation = true, .checksum = true},
    };
    struct parser parser = {.spec = spec, .error = error};
    char *rest = copy;
    int result = parse_head(&parser, cut(&rest, ","));
    while (!result && rest) {
        char *option = cut(&rest, ",");
        if (*option)
            result = parse_option(&parser, option);
    }
    if (result < 0)
        return result;
    spec->handed_over = parser.given[find_option("fd")];
    const char *conflict = find_conflict(&parser);
    spec->listen &= spec->kind == SPEC_RING; /* the others listen unless they connect */
    return conflict ? error_set(error, -EINVAL, "%s", conflict) : 0;
}

void spec_label(const struct spec *spec, char label[LINK_NAME_SIZE])
{
    snprintf(label, LINK_NAME_SIZE, "%s%s%s", kinds[spec->kind].name, spec->name[0] ? ":" : "",
             spec->name);
}
