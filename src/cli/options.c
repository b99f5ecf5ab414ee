/* The parts of a command line that subcommands share. */
#include "cli/options.h"

#include <ctype.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "cli/endpoint.h"
#include "config/text.h"

static const char link_help[] =
    "\n"
    "SPEC is KIND[:NAME][,OPTION]...\n"
    "  kinds     ring:PATH (add 'listen' at one end), tap:NAME, tun:NAME, loop,\n"
    "            vhost:PATH, stream:PATH (add 'connect' if the VM listens),\n"
    "            xen-back:DOMID, xen-front:INDEX\n"
    "  options   addr=CIDR (repeatable), gw=IP, mac=MAC, mtu=N, pcap=FILE,\n"
    "            sg=off, tso=off, csum=off, rx-copy and standard (ring only)\n"
    "  for what the link sends: delay=11ms, rate=1G, queue=BYTES, loss=1%, reorder=1%, seed=N\n"
    "  example   --link tap:tap0,addr=192.0.2.2/24,mtu=9000\n";

/* What a suffix multiplies by; 1 if `suffix` is none. */
static double suffix_scale(char suffix, enum number_kind kind)
{
    static const char suffixes[] = "kmgt";
    const char *found = memchr(suffixes, tolower((unsigned char)suffix), sizeof suffixes - 1);
    if (found == NULL || (kind != NUMBER_BYTES && kind != NUMBER_RATE))
        return 1;
    return pow(kind == NUMBER_BYTES ? 1024 : 1000, (double)(found - suffixes + 1));
}

static bool read_number(const char *text, enum number_kind kind, double *value)
{
    const size_t digits = strspn(text, "0123456789.");
    char *end = NULL;
    *value = strtod(text, &end);
    if (digits == 0 || end != text + digits)
        return false;
    end += strspn(end, " ");
    const double scale = suffix_scale(*end, kind);
    if (scale > 1)
        end++;
    else if (kind != NUMBER_SECONDS && *value != floor(*value))
        return false;
    *value = round(*value * (kind == NUMBER_SECONDS ? (double)SECOND : scale));
    return *end == '\0';
}

bool number_read(const char *text, const struct number_rule *rule, uint64_t *value,
                 struct sheaf_error *error)
{
    double number = 0;
    if (!read_number(text_word(text).text, rule->kind, &number) || number < (double)rule->least ||
        number > (double)rule->most)
        return fail_with(error, "%s cannot be '%.64s'; give %s", rule->name, text, rule->wanted);
    *value = (uint64_t)number;
    return true;
}

bool port_read(const char *text, uint16_t *port, struct sheaf_error *error)
{
    static const struct number_rule rule = {"the port", NUMBER_WHOLE, 1, UINT16_MAX, "1 to 65535"};
    uint64_t value = 0;
    if (!number_read(text, &rule, &value, error))
        return false;
    *port = (uint16_t)value;
    return true;
}

struct word text_word(const char *text)
{
    char copy[TEXT_LINE_MAX + 1];
    struct word word = {""};
    if (snprintf(copy, sizeof copy, "%s", text) > TEXT_LINE_MAX)
        return word;
    const char *clean = text_trim(text_clean(copy));
    if (strlen(clean) < sizeof word.text)
        memcpy(word.text, clean, strlen(clean));
    return word;
}

bool options_read_host(const char *text, const struct link_specs *links,
                       struct sheaf_address *address, struct sheaf_error *error)
{
    struct word word = text_word(text);
    const char *bare = word.text;
    const size_t length = strlen(bare);
    if (length > 2 && bare[0] == '[' && bare[length - 1] == ']') {
        word.text[length - 1] = '\0';
        bare++;
    }
    if (strchr(bare, '%') != NULL)
        return fail_with(error, "'%s' has a zone; leave it out, and give a single --link", bare);
    if (sheaf_address_parse(bare, address) < 0)
        return fail_with(
            error,
            "'%.64s' is not a numeric address, and Sheaf resolves no names; give one such "
            "as 192.0.2.1 or 2001:db8::1",
            text);
    if (endpoint_is_link_local(address) && links->count > 1)
        return fail_with(error, "%s is link-local and could be on any link; give a single --link",
                         bare);
    return true;
}

bool link_specs_add(struct link_specs *links, const char *spec, struct sheaf_error *error)
{
    if (links->count == LINKS_MAX)
        return fail_with(error, "too many links; give at most %d", LINKS_MAX);
    links->items[links->count++] = spec;
    return true;
}

bool link_specs_require(const struct link_specs *links, struct sheaf_error *error)
{
    return links->count > 0 ||
           fail_with(error, "no link given; add one, such as --link tap:tap0,addr=192.0.2.2/24");
}

bool arguments_refuse(int option, const char *letters, char *const *words,
                      struct sheaf_error *error)
{
    /* Inside a cluster such as -xu, `optind` has not passed the word yet. */
    const char letter[] = {'-', (char)optopt, '\0'};
    const bool is_letter = optopt != 0 && optopt <= UINT8_MAX && strchr(letters, optopt) == NULL;
    return fail_with(error, "%s option '%.64s'; see 'sheaf %s --help'",
                     option == ':' ? "no value for" : "unknown",
                     is_letter ? letter : words[optind - 1], words[0]);
}

enum status arguments_help(const char *usage)
{
    printf("%s%s", usage, link_help);
    return STATUS_DONE;
}
