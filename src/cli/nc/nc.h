/* sheaf nc: stdin and stdout over one connection. */
#ifndef CLI_NC_NC_H
#define CLI_NC_NC_H

#include "session/session.h"

struct nc_options {
    struct link_specs links;
    struct sheaf_endpoint endpoint;
    uint64_t idle_limit; /* 0 for none */
    bool listen;
    bool udp;
    bool verbose;
    bool help;
};

enum status nc_command(int count, char **words);
bool nc_parse(int count, char **words, struct nc_options *options, struct sheaf_error *error);

/* Both take over `socket`, and note a failure in the session. */
void nc_relay_stream(struct session *session, struct sheaf_socket *socket, uint64_t idle_limit);
void nc_relay_datagrams(struct session *session, struct sheaf_socket *socket, uint64_t idle_limit);

#endif
