#include "cli/options.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "config/address.h"

#define HELP_WIDTH 80
#define HELP_COLUMN 28

/* getopt_long() returns an option's letter, or else this plus the number of its row. */
#define FIRST_ROW 256

const char link_help[] =
    "\n"
    "SPEC is KIND[:NAME][,OPTION]..., and 'man sheaf-link' describes it in full.\n"
    "  Kinds       ring:PATH (add 'listen' at one end), tap:NAME, tun:NAME, loop,\n"
    "              vhost:PATH, stream:PATH (add 'connect' if the VM listens),\n"
    "              xen-back:DOMID, xen-front:INDEX\n"
    "  Options     addr=CIDR (repeatable), gw=IP, mac=MAC, mtu=N, pcap=FILE,\n"
    "              sg=off, tso=off, csum=off, rx-copy and standard (ring only)\n"
    "  Impairment  delay=11ms, rate=1G, queue=BYTES, loss=1%, reorder=1%, seed=N\n"
    "              (these apply to what the link sends)\n"
    "  Example     --link tap:tap0,addr=192.0.2.2/24,mtu=9000\n";

static const struct command_option help_option = {'h', "help", .help = "Show this help."};

/* ---- --help ---- */

/* Goes on from `column`, and breaks lines between words. */
static void print_wrapped(const char *text, int column)
{
    while (*text) {
        const int length = (int)strcspn(text, " ");
        if (column >= HELP_COLUMN && column + 1 + length > HELP_WIDTH)
            column = printf("\n") - 1;
        column += printf("%*s%.*s", MAX(HELP_COLUMN - column, 1), "", length, text);
        text += length + (text[length] == ' ');
    }
    putchar('\n');
}

static void print_option(const struct command_option *option)
{
    if (!option->name) {
        printf("\n%s\n", option->help);
        return;
    }
    int column = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
    column += printf("--%s", option->name);
    if (option->value)
        column += printf(" %s", option->value);
    if (column > HELP_COLUMN - 2)
        column = printf("\n") - 1;
    print_wrapped(option->help, column);
}

static void print_help(const struct command_line *line)
{
    printf("%s\n", line->usage);
    print_option(&help_option);
    for (size_t i = 0; i < line->option_count; i++) {
        if (line->options[i].help)
            print_option(&line->options[i]);
    }
    fputs(line->footer ? line->footer : "", stdout);
}

/* ---- Parsing ---- */

struct getopt_tables {
    struct option names[OPTIONS_MAX + 2];
    char letters[2 * OPTIONS_MAX + sizeof "+:h"];
};

static int code_of(const struct command_line *line, size_t row)
{
    return line->options[row].letter ? line->options[row].letter : FIRST_ROW + (int)row;
}

static void make_tables(const struct command_line *line, struct getopt_tables *tables)
{
    *tables = (struct getopt_tables){.names = {{"help", no_argument, NULL, 'h'}}};
    struct option *name = tables->names + 1;
    char *letter = stpcpy(tables->letters, line->runs_command ? "+:h" : ":h");
    for (size_t row = 0; row < line->option_count; row++) {
        const struct command_option *option = &line->options[row];
        if (option->name)
            *name++ = (struct option){option->name, option->value ? required_argument : no_argument,
                                      NULL, code_of(line, row)};
        if (option->letter)
            *letter++ = option->letter;
        if (option->letter && option->value)
            *letter++ = ':';
    }
}

static bool store(const struct given_option *given)
{
    const struct command_option *option = given->option;
    char name[32] = {'-', option->letter};
    if (!option->letter)
        snprintf(name, sizeof name, "--%s", option->name);
    struct number_rule rule = option->rule;
    rule.name = rule.name ? rule.name : name;
    if (option->given)
        *option->given = true;
    if (option->text)
        *option->text = given->value;
    return (!option->number || number_read(given->value, &rule, option->number, given->error)) &&
           (!option->links || link_specs_add(option->links, given->value, given->error)) &&
           (!option->read || option->read(given));
}

/* Explains the '?' or ':' that getopt_long() just returned. */
static bool refuse(int option, const char *letters, char *const *words, struct sheaf_error *error)
{
    /* Inside a cluster such as -xu, `optind` has not passed the word yet. */
    const char letter[] = {'-', (char)optopt, '\0'};
    const bool is_letter = optopt != 0 && optopt <= UINT8_MAX && strchr(letters, optopt) == NULL;
    return fail_with(error, "%s option '%.64s'; see 'sheaf %s --help'",
                     option == ':' ? "no value for" : "unknown",
                     is_letter ? letter : words[optind - 1], words[0]);
}

static bool parse_pass(struct command_line *line, int count, char **words, bool is_late,
                       struct sheaf_error *error)
{
    struct getopt_tables tables;
    if (line->option_count > OPTIONS_MAX)
        return fail_with(error, "this command has too many options; raise OPTIONS_MAX");
    make_tables(line, &tables);
    optind = 0;
    for (int code; (code = getopt_long(count, words, tables.letters, tables.names, NULL)) != -1;) {
        if (code == '?' || code == ':')
            return refuse(code, tables.letters, words, error);
        if (code == 'h') {
            line->help = true;
            continue;
        }
        size_t row = 0;
        while (code_of(line, row) != code)
            row++;
        const struct command_option *option = &line->options[row];
        const struct given_option given = {option, option->value ? optarg : NULL, line->context,
                                           error};
        if (option->is_late == is_late && !store(&given))
            return false;
    }
    line->operands = words + optind;
    line->operand_count = count - optind;
    return true;
}

bool options_parse(struct command_line *line, int count, char **words, struct sheaf_error *error)
{
    if (!parse_pass(line, count, words, false, error))
        return false;
    if (line->help)
        print_help(line);
    return true;
}

bool options_parse_late(struct command_line *line, int count, char **words,
                        struct sheaf_error *error)
{
    return parse_pass(line, count, words, true, error);
}

enum status options_exit_status(const struct sheaf_error *error)
{
    if (!error_is_set(error))
        return STATUS_DONE;
    log_message("%s", error->text);
    return STATUS_USAGE;
}

/* ---- Values that several subcommands take ---- */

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
    if (address_is_link_local(address) && links->count > 1)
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
