/*
 * This header declares the parsers of pasta's and slirp4netns's command lines, and reads the kinds
 * of values that both take. On failure, each function fills the error.
 */
#ifndef CLI_COMPAT_DROP_IN_OPTIONS_H
#define CLI_COMPAT_DROP_IN_OPTIONS_H

#include "cli/options.h"
#include "daemon/daemon.h"

/* Both return false also after showing the help or the version. The caller frees the mappings. */
bool pasta_parse(int count, char **words, struct daemon_options *options,
                 struct sheaf_error *error);
bool slirp4netns_parse(int count, char **words, struct daemon_options *options,
                       struct sheaf_error *error);

/*
 * Adds pasta's [ADDR[%INTERFACE]/]PORTS[:PORTS][,...][,~PORTS]... to the options' mappings. Without
 * an address it listens in each family that the guest has.
 */
bool pasta_ports_add(const char *spec, bool udp, struct daemon_options *options,
                     struct sheaf_error *error);

/* Compares in any letter case. */
bool drop_in_value_is(const struct given_option *given, const char *word);

/* Prints its row's `into` and ends the parsing, whatever follows, as in both tools. */
bool drop_in_show_version(const struct given_option *given);

/* These store into their row's `into`. */
bool drop_in_read_mtu(const struct given_option *given);
bool drop_in_read_mac(const struct given_option *given);

/* Reads a host's address. With a `length`, it may end in /LENGTH, which is otherwise 0. */
bool drop_in_read_address(const struct given_option *given, struct sheaf_address *address,
                          unsigned *length);

/* Gives the index of the host's interface of that name. */
bool drop_in_find_interface(const char *name, unsigned *index, struct sheaf_error *error);

bool drop_in_set_pid(struct target *target, const char *text, struct sheaf_error *error);
bool drop_in_set_device_name(struct target *target, const char *name, struct sheaf_error *error);

/* `folder` is put before `path`. */
bool drop_in_set_path(struct target *target, const char *folder, const char *path,
                      struct sheaf_error *error);

#endif
