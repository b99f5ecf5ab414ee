#include "sockbuf/socket.h"

#include <errno.h>

int socket_route(const struct sheaf_socket *socket, struct net *net, const struct endpoint *remote,
                 struct net_path *path)
{
    const struct ip_address *local = &socket->path.local;
    const bool either_family = !socket->ipv6_only && (local->words[0] | local->words[1]) == 0;
    if (!remote->port || ip_is_unspecified(&remote->address))
        return -EINVAL;
    if (!either_family && ip_is_v4(local) != ip_is_v4(&remote->address))
        return -EAFNOSUPPORT;
    *path = (struct net_path){.local = *local,
                              .remote = remote->address,
                              .scope = remote->scope ? remote->scope : socket->path.scope};
    return net_path_resolve(net, path);
}
