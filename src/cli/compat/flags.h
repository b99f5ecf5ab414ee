/* The values of flags that both tools have. Those that take no text read `optarg`. */
#ifndef CLI_COMPAT_FLAGS_H
#define CLI_COMPAT_FLAGS_H

#include "cli/options.h"
#include "netns/target.h"

bool flags_pid(const char *text, struct target *target, struct sheaf_error *error);
bool flags_device_name(const char *text, struct target *target, struct sheaf_error *error);

/* `folder` is put before `path`. */
bool flags_namespace_path(const char *folder, const char *path, struct target *target,
                          struct sheaf_error *error);

/* In any letter case. */
bool flags_value_is(const char *word);

bool flags_mtu(struct target *target, struct sheaf_error *error);
bool flags_mac(const char *flag, struct mac_address *mac, struct sheaf_error *error);

/* An address that a host can have. With a `length` it may end in /LENGTH, which is otherwise 0. */
bool flags_address(const char *flag, struct sheaf_address *address, unsigned *length,
                   struct sheaf_error *error);

/* The index of one of the host's interfaces, whose name is `text`. */
bool flags_host_device(const char *text, unsigned *device, struct sheaf_error *error);

#endif
