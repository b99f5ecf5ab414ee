/* What `slirp4netns` and `pasta` have in common: a gateway for a namespace that somebody else made.
 */
#ifndef CLI_COMPAT_DROP_IN_H
#define CLI_COMPAT_DROP_IN_H

#include "cli/gateway/options.h"
#include "netns/target.h"

struct drop_in {
    struct gateway_options options;
    struct target target;
    struct mac_address gateway_mac; /* or zero */
    int ready_fd;                   /* or -1; both close on exec, as our own do */
    int exit_fd;                    /* or -1 */
    bool ends_with_target;
    bool detaches;
    const char *pid_file;
    const char *log_file; /* takes the place of stderr */
};

/* One that detaches returns twice: in the parent when it serves, and in the child at its end. */
enum status drop_in_serve(const struct drop_in *drop_in);

#endif
