/* The options that `sheaf run` and `sheaf gateway` share. */
#ifndef CLI_GATEWAY_OPTIONS_H
#define CLI_GATEWAY_OPTIONS_H

#include "cli/options.h"
#include "gateway/gateway.h"

enum gateway_use {
    GATEWAY_FOR_COMMAND,
    GATEWAY_FOR_LINKS,
};

struct gateway_options {
    struct network network;
    struct tap_names taps; /* which `network` points to */
    struct outbound_binding outbound[FAMILY_COUNT];
    bool is_drop_in; /* for another tool, whose options and dialect its user has */
    uint32_t mtu;    /* 0 if none was given */
    struct rules *rules;
    bool opens_host_port;
    struct port_mapping *mappings;
    size_t mapping_count;
    const char *log;
    const char *pcap;
    const char *api_socket;
    const char **files; /* those three and the files of rules: no guest may change them */
    size_t file_count;
    struct link_specs links;
    unsigned guest_limit; /* one for each link, or all that a listening ring may bring */
    bool guest_to_guest;
    char **command;
    bool help;
};

/* Tells the user what is wrong. Free the options whatever it returns. */
enum status gateway_options_parse(int count, char **words, enum gateway_use use,
                                  struct gateway_options *options);
void gateway_options_free(struct gateway_options *options);

/* For 0 or a negated errno, of which -EINVAL blames the command line. */
enum status gateway_status_of(int result);

/* Prints `usage`, then the shared options. */
void gateway_options_help(const char *usage);

#endif
