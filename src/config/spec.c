#include "config/spec.h"

#include <errno.h>
#include <net/if.h>
#include <stdio.h>
#include <strings.h>

#include "config/number.h"
#include "config/spec_option.h"
#include "config/text.h"
#include "wire/ip.h"

#define XEN_NUMBER_MAX 32751 /* of a domain; Xen reserves those above */

/* What the user typed is quoted only this far, so that the cure always fits the line. */
#define QUOTED "%.60s"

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

struct parser {
    struct spec *spec;
    struct sheaf_error *error;
    bool given[OPTION_COUNT];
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
    for (size_t i = 0; i < OPTION_COUNT; i++) {
        const size_t length = strlen(known);
        if (spec_options[i].kinds & 1U << kind)
            snprintf(known + length, sizeof known - length, "%s%s", length ? ", " : "",
                     spec_options[i].name);
    }
    return error_set(parser->error, -EINVAL, "a %s link has no option '" QUOTED "'; choose from %s",
                     kinds[kind].name, name, known);
}

static int parse_option(struct parser *parser, char *text)
{
    struct sheaf_error *error = parser->error;
    const char *name = cut(&text, "=");
    const char *value = text ? text_trim(text) : NULL;
    size_t id = 0;
    while (id < OPTION_COUNT && strcasecmp(name, spec_options[id].name))
        id++;
    if (id == OPTION_COUNT || !(spec_options[id].kinds & 1U << parser->spec->kind))
        return refuse_option(parser, name);

    const struct spec_option *option = &spec_options[id];
    if (parser->given[id] && !option->repeatable)
        return error_set(error, -EINVAL, "link option %s is given twice; keep one", option->name);
    parser->given[id] = true;
    if (value && !option->example)
        return error_set(error, -EINVAL, "link option %s takes no value; write just %s",
                         option->name, option->name);
    if (option->example && (!value || !*value))
        return error_set(error, -EINVAL, "link option %s needs a value; write it like %s=%s",
                         option->name, option->name, option->example);
    const char *wrong = spec_option_read(option, value, parser->spec);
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
    if (parser->given[OPTION_TSO] && settings->segmentation &&
        !(settings->scatter_gather && settings->checksum))
        return "link option tso=on needs sg and csum; leave those on, or drop tso=on";
    if (parser->given[OPTION_LISTEN] && spec->connect)
        return "link options listen and connect exclude each other; keep one";
    if (spec->impairment.queue && !spec->impairment.rate)
        return "link option queue needs a rate limit; add one like rate=100M";
    if (spec->handed_over && !settings->mtu)
        return "link option fd needs the device's MTU beside it; add one like mtu=1500";
    if (parser->given[OPTION_TXQUEUELEN] && !spec->handed_over)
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
    const char *conflict = find_conflict(&parser);
    return conflict ? error_set(error, -EINVAL, "%s", conflict) : 0;
}

void spec_label(const struct spec *spec, char label[LINK_NAME_SIZE])
{
    snprintf(label, LINK_NAME_SIZE, "%s%s%s", kinds[spec->kind].name, spec->name[0] ? ":" : "",
             spec->name);
}
